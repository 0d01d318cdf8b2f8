#include "sequential_design/failure_classifier.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "sequential_design/normal_tails.hpp"

namespace difftree::detail {
namespace {

// The negative log prior odds that failures do not depend on the inputs.
constexpr double kRandomFailureCost = 2.0;

// Each label's likelihood is approximated by a normal observation of the latent value.
struct ClassifierSites {
  Vector precisions;
  Vector weighted_means;      // precision * mean
  double score = -kInfinity;  // The sum of the labels' leave-one-out log probabilities.
};

// `noise` is the variance that is added to the latent value before its sign is taken.
ClassifierSites propagate_expectations(Matrix covariance, const std::vector<bool>& is_failed,
                                       double noise, Monitor& monitor) {
  constexpr int kSweepCount = 4;
  const std::size_t n = is_failed.size();
  ClassifierSites sites{Vector(n), Vector(n)};
  Vector means(n), column(n);
  for (int sweep = 0; sweep < kSweepCount; ++sweep) {
    monitor.check_cancellation();
    sites.score = 0.0;
    for (std::size_t i = 0; i < n; ++i) {
      const double variance = 1 / (1 / covariance(i, i) - sites.precisions[i]);
      if (!(variance > 0) || !std::isfinite(variance)) continue;
      const double mean = variance * (means[i] / covariance(i, i) - sites.weighted_means[i]);
      const double sign = is_failed[i] ? 1.0 : -1.0, stddev = std::sqrt(variance + noise);
      const double z = sign * mean / stddev;
      const auto [log_probability, ratio] = compute_log_probability(z);
      sites.score += log_probability;
      const double shrinkage =
          std::clamp(ratio * (z + ratio), 0.0, 0.999) * variance / square(stddev);
      const double tilted_mean = mean + sign * variance * ratio / stddev;
      const double precision = std::max(shrinkage / (variance * (1 - shrinkage)), 1e-8);
      const double weighted_mean = tilted_mean * (precision + 1 / variance) - mean / variance;
      const double precision_change = precision - std::exchange(sites.precisions[i], precision);
      const double mean_change =
          weighted_mean - std::exchange(sites.weighted_means[i], weighted_mean);
      const double denominator = 1 + precision_change * covariance(i, i);
      std::ranges::copy(covariance.row(i), column.begin());
      add_scaled(means, (mean_change - precision_change * means[i]) / denominator, column);
      for (std::size_t a = 0; a < n; ++a) {
        add_scaled(covariance.row(a), -precision_change * column[a] / denominator, column);
      }
    }
  }
  return sites;
}

}  // namespace

void FailureClassifier::predict(VectorView point, bool with_gradients,
                                NormalEstimate& estimate) const {
  latent.predict(point, with_gradients, estimate);
  const double stddev = std::sqrt(square(estimate.stddev) + label_noise);
  if (with_gradients) scale(estimate.stddev_gradient, estimate.stddev / stddev);
  estimate.stddev = stddev;
}

FailureClassifier fit_failure_classifier(const DesignSpace& space, const Points& points,
                                         const std::vector<bool>& is_failed, const Box& box,
                                         Monitor& monitor) {
  struct Setting {
    double inverse_length_scale;
    double linear_variance;
    double noise;
  };
  FeatureMap feature_map(space, box, false);
  ScaledRows rows{.X = feature_map.encode_rows(points), .y = Matrix(points.size(), 1)};
  const auto p = static_cast<double>(space.size());
  ClassifierSites best;
  KernelParameters best_parameters;
  // A nearly flat boundary, a curved one, small regions, and failures at random.
  for (const Setting setting : {Setting{0.7, 10.0, 1e-8}, Setting{1.2, 0.3, 1e-8},
                                Setting{3.0, 0.1, 1e-8}, Setting{0.5, 0.1, 4.0}}) {
    const KernelParameters parameters{
        .function = CovarianceFunction::matern52,
        .inverse_length_scales = Vector(rows.X.cols(), setting.inverse_length_scale / std::sqrt(p)),
        .value_noise = setting.noise,
        .trend_variances = {1 + setting.linear_variance / 2, setting.linear_variance / p, 0.0}};
    ClassifierSites sites = propagate_expectations(compute_prior_covariance(rows.X, parameters),
                                                   is_failed, setting.noise, monitor);
    if (setting.noise > 1) sites.score -= kRandomFailureCost;
    if (best.precisions.empty() || sites.score > best.score) {
      best = std::move(sites);
      best_parameters = parameters;
    }
  }
  // A row's noise variance is value_noise / weight.
  for (std::size_t i = 0; i < points.size(); ++i) {
    const double precision = std::max(best.precisions[i], 1e-8);
    rows.y(i, 0) = best.weighted_means[i] / precision;
    rows.weights.push_back(precision);
  }
  const double label_noise = std::exchange(best_parameters.value_noise, 1.0);
  return {{std::move(feature_map), {}, std::move(rows), std::move(best_parameters), 1.0},
          label_noise};
}

}  // namespace difftree::detail
