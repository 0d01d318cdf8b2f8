#pragma once

#include "difftree/matrix.hpp"
#include "kernels/inference.hpp"

namespace difftree::detail {

/// A quantile's level, prepared once for many mixtures.
struct QuantileLevel {
  explicit QuantileLevel(double level);

  double side;      ///< 1 if the lower tail is the smaller, else -1.
  double tail;      ///< The mass of that tail.
  double standard;  ///< The quantile of the standard normal distribution.
};

/// A mixture of normal distributions on the line, whose weights add up to 1.
class NormalMixture {
 public:
  explicit NormalMixture(std::size_t capacity);

  void clear() { count_ = 0; }
  /// Keeps the component only if its weight exceeds `negligible`.
  void add(double weight, double mean, double std, double inverse_std, double negligible) {
    weights_[count_] = weight;
    means_[count_] = mean;
    stds_[count_] = std;
    inverse_stds_[count_] = inverse_std;
    count_ += weight > negligible ? 1 : 0;
  }
  /// Call after the last `add`.
  void finish();

  double compute_cdf(double y) const;
  /// The point whose tail has the level's mass, to a relative error of 1e-12 in that mass.
  double compute_quantile(const QuantileLevel& level) const;

 private:
  NormalMixtureView get_view() const;

  std::size_t count_ = 0;
  Vector weights_;
  Vector means_;
  Vector stds_;
  Vector inverse_stds_;
  double mean_ = 0.0;
  double std_ = 0.0;
};

}  // namespace difftree::detail
