#pragma once

#include <optional>

#include "difftree/dataset.hpp"
#include "difftree/model.hpp"
#include "geometry/data_domain/box_coordinates.hpp"
#include "training/distillation/gaussian_process.hpp"

namespace difftree::detail {

/// The expected squared error of a fitted model under a Gaussian process on the same rows: the
/// posterior variance plus the squared difference between the model and the posterior mean.
/// Points are in box coordinates and outputs are standardised. It refers to the model.
class ErrorEstimator {
 public:
  /// Returns nothing if the covariance matrix cannot be factorized.
  static std::optional<ErrorEstimator> fit(const Model& model, const Dataset& data,
                                           Monitor& monitor);

  /// (points, m): the model's outputs.
  Matrix predict_outputs(const Matrix& points) const;
  /// (points, m): the posterior mean.
  Matrix predict_reference(const Matrix& points) const;
  /// (points, m): the model's outputs minus the posterior mean.
  Matrix predict_disagreement(const Matrix& points) const;
  /// (q,): the gradient of the posterior mean of `output` at `point`.
  Vector compute_reference_gradient(VectorView point, std::size_t output) const;
  /// (q,): the gradient of the model's `output` at `point`.
  Vector compute_gradient(VectorView point, std::size_t output) const;
  /// (points, m), without the noise of a new observation.
  Matrix estimate_squared_errors(const Matrix& points) const;

  const Model& model() const { return *model_; }
  const BoxCoordinates& coordinates() const { return coordinates_; }
  /// (n, q): a random sample of the distinct training rows.
  const Matrix& sample_points() const { return sample_points_; }
  /// (n, m): the estimate for each of those if it had not been observed.
  const Matrix& sample_squared_errors() const { return sample_squared_errors_; }
  /// (n,): the part of it that is posterior variance, as a fraction of the signal variance.
  const Vector& sample_variances() const { return sample_variances_; }
  /// (q,), in box coordinates.
  const Vector& inverse_length_scales() const {
    return process_->parameters().inverse_length_scales;
  }
  double noise_ratio() const { return process_->parameters().value_noise; }
  /// (m,)
  const Vector& signal_variances() const { return process_->signal_variances(); }

 private:
  explicit ErrorEstimator(const Model& model);

  Matrix combine_errors(const Matrix& points, const GaussianProcess::Prediction& prediction) const;
  void standardize_outputs(Matrix& y) const;

  const Model* model_;
  BoxCoordinates coordinates_;
  std::optional<GaussianProcess> process_;
  Matrix sample_points_;
  Matrix sample_squared_errors_;
  Vector sample_variances_;
};

/// The element of rank floor(level * size), from 0, of `values`, which must not be empty.
double select_quantile(Vector values, double level);

}  // namespace difftree::detail
