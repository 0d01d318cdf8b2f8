#pragma once

// A Gaussian process on the points of a DesignSpace, for a monotone transform of one output.

#include <cstddef>
#include <optional>
#include <vector>

#include "sequential_design/design_space.hpp"
#include "training/distillation/gaussian_process.hpp"

namespace difftree::detail {

/// A normal distribution at a point, with its derivatives (p,) by the coordinates if requested.
struct NormalEstimate {
  double mean = 0.0;
  double stddev = 0.0;
  Vector mean_gradient;
  Vector stddev_gradient;
};

/// The inputs of a Gaussian process: each numeric input or its logarithm, scaled to [-1, 1] over a
/// box, and an indicator for each level.
class FeatureMap {
 public:
  /// With `use_logarithms`, it takes the logarithm of the inputs that are positive in `box`.
  FeatureMap(const DesignSpace& space, const Box& box, bool use_logarithms);

  std::size_t feature_count() const { return feature_inputs_.size(); }
  /// (features,): the input that each belongs to.
  const std::vector<std::size_t>& feature_inputs() const { return feature_inputs_; }
  bool has_logarithms() const;

  /// Unless `slopes` (features,) is empty, it receives each one's derivative by its coordinate.
  void encode(VectorView point, VectorSpan features, VectorSpan slopes = {}) const;
  Matrix encode_rows(const Points& points) const;

 private:
  struct Feature {
    std::optional<double> level;       // Of an indicator.
    std::optional<double> log_offset;  // The coordinate plus this is proportional to the input.
    double center = 0.0;
    double factor = 1.0;
  };
  std::vector<Feature> features_;
  std::vector<std::size_t> feature_inputs_;
};

/// latent = (t(y) - mean) / scale, where t(y) is y, or side * log(side * (y - pole)). It increases.
struct OutputTransform {
  double side = 0.0;  ///< 0 for the identity, 1 if the values are above the pole, -1 if below.
  double pole = 0.0;
  double mean = 0.0;
  double scale = 1.0;

  /// A value beyond the pole gives a latent value far outside the observed ones.
  double apply(double y) const;
  /// `slope` receives the derivative by `latent`.
  double invert(double latent, double& slope) const;
};

class ResponseModel {
 public:
  /// `rows` holds the features and the latent values. An absent `signal_variance` is estimated.
  ResponseModel(FeatureMap feature_map, OutputTransform transform, ScaledRows rows,
                KernelParameters parameters, std::optional<double> signal_variance = {});

  /// The latent value, without noise. It is not thread-safe.
  void predict(VectorView point, bool with_gradients, NormalEstimate& estimate) const;
  /// Conditions on the predicted mean at each of `points`, which shrinks the variance there.
  void add_pending_points(const Points& points);

  const OutputTransform& transform() const { return transform_; }
  const FeatureMap& feature_map() const { return feature_map_; }
  const GaussianProcess& process() const { return process_; }
  double signal_variance() const { return signal_variance_; }
  /// In latent units, in which the observed values have a standard deviation of 1.
  double compute_noise_stddev() const;

 private:
  FeatureMap feature_map_;
  OutputTransform transform_;
  ScaledRows rows_;
  GaussianProcess process_;
  double signal_variance_;
  mutable GaussianProcess::PointPrediction prediction_;
  mutable Vector features_;
  mutable Vector slopes_;
};

}  // namespace difftree::detail
