#include "training/uncertainty/interval_scale.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "base/vectors.hpp"
#include "difftree/predict.hpp"
#include "geometry/data_domain/row_clusters.hpp"
#include "inference/error_scale.hpp"
#include "kernels/products.hpp"
#include "linalg/ridge.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxCenterCount = 96;

// Moves the point of `source` that is nearest to the first point of `target`.
void move_nearest_point(const Matrix& points, RowIndices& source, RowIndices& target) {
  const auto nearest = std::ranges::min_element(source, {}, [&](std::size_t i) {
    Vector difference = to_vector(points.row(target.front()));
    add_scaled(difference, -1, points.row(i));
    return norm(difference);
  });
  target.push_back(*nearest);
  source.erase(nearest);
}

// Bisects the cluster with the largest sum of squared distances. Every cluster has at least two
// points, so that a model file discloses no training row.
std::vector<RowIndices> cluster_for_centers(const ErrorEstimator& estimator) {
  Matrix points = estimator.sample_points();
  for (std::size_t e = 0; e < points.size(); ++e) {
    points.data()[e] *= estimator.inverse_length_scales()[e % points.cols()];
  }
  const auto compute_scatter = [&](const RowIndices& cluster) {
    const Matrix covariance = compute_moments(points, cluster).covariance;
    double trace = 0.0;
    for (std::size_t j = 0; j < covariance.rows(); ++j) trace += covariance(j, j);
    return trace * cluster.size();
  };
  std::vector<RowIndices> clusters{list_weighted_rows(points.rows(), {})};
  Vector scatters{1.0};
  while (clusters.size() < kMaxCenterCount && max_abs(scatters) > 0) {
    const std::size_t largest = std::ranges::max_element(scatters) - scatters.begin();
    auto [first, second] = bisect_cluster(points, clusters[largest]);
    if (first.size() < second.size()) std::swap(first, second);
    if (second.empty() || first.size() + second.size() < 4) {
      scatters[largest] = 0.0;
      continue;
    }
    if (second.size() == 1) move_nearest_point(points, first, second);
    scatters[largest] = compute_scatter(first);
    scatters.push_back(compute_scatter(second));
    clusters[largest] = std::move(first);
    clusters.push_back(std::move(second));
  }
  return clusters;
}

ErrorScale create_error_scale(const ErrorEstimator& estimator, std::size_t output_count) {
  // Keeps the covariance matrix of the centers positive definite in double precision.
  constexpr double kMinNoiseVariance = 1e-10;
  const BoxCoordinates& coordinates = estimator.coordinates();
  ErrorScale error_scale{.variance_gains = Vector(output_count),
                         .magnitude_gains = Vector(output_count)};
  Matrix centers;
  for (const RowIndices& cluster : cluster_for_centers(estimator)) {
    centers.append_row(compute_moments(estimator.sample_points(), cluster).mean);
    error_scale.noise_variances.push_back(estimator.noise_ratio() / cluster.size() +
                                          kMinNoiseVariance);
  }
  error_scale.centers = coordinates.decode_points(centers);
  error_scale.inverse_length_scales.resize(error_scale.centers.cols());
  for (std::size_t j = 0; j < coordinates.dimension(); ++j) {
    error_scale.inverse_length_scales[coordinates.inputs()[j]] =
        estimator.inverse_length_scales()[j] / coordinates.widths()[j];
  }
  return error_scale;
}

double compute_mean(VectorView values) {
  return std::reduce(values.begin(), values.end()) / values.size();
}

// The gains make the scale rise as the expected error does from the training rows to the boundary.
void fit_variance_gains(const ErrorEstimator& estimator, const SupportedRegions& boundary,
                        ErrorScale& error_scale) {
  // The fractions of training rows with a scale of 1, and of vertices with a sufficient scale.
  constexpr double kUnscaledRowFraction = 0.75, kCoveredVertexFraction = 0.75;
  const Matrix row_errors = MatrixView(estimator.sample_squared_errors()).transposed().copy();
  CenterProcess process(error_scale);
  const auto compute_variances = [&](const Matrix& points) {
    const Matrix X = estimator.coordinates().decode_points(points);
    Vector variances(X.rows());
    for (std::size_t first = 0; first < X.rows(); first += kBlockRows) {
      std::copy_n(process.compute_block_variances(X, first).at,
                  std::min(kBlockRows, X.rows() - first), &variances[first]);
    }
    return variances;
  };
  const Vector row_variances = compute_variances(estimator.sample_points());
  const double threshold = std::max(select_quantile(row_variances, kUnscaledRowFraction), 1e-12);
  error_scale.variance_threshold = threshold;
  // The centers alone leave more variance than all the rows do.
  const double variance_ratio = std::min(1.0, compute_mean(estimator.sample_variances()) /
                                                  std::max(compute_mean(row_variances), 1e-12));

  const Vector vertex_variances = compute_variances(boundary.vertices);
  const Vector extreme_variances = compute_variances(boundary.extremes);
  const Matrix vertex_errors = estimator.estimate_squared_errors(boundary.vertices);
  const Matrix extreme_errors = estimator.estimate_squared_errors(boundary.extremes);
  for (std::size_t k = 0; k < row_errors.rows(); ++k) {
    const double signal = estimator.signal_variances()[k], noise = estimator.noise_ratio() * signal;
    const double row_error = compute_mean(row_errors.row(k)) + noise + 1e-12;
    // The gain at which the squared scale equals the ratio of the squared errors. The divisor is
    // bounded because the variance says little about a point that is as near as the rows are.
    const auto solve_gain = [&](double squared_error, double variance) {
      return ((squared_error + noise) / row_error - 1) / std::max(variance - threshold, threshold);
    };
    Vector vertex_gains(vertex_variances.size());
    for (std::size_t i = 0; i < vertex_gains.size(); ++i) {
      vertex_gains[i] = solve_gain(vertex_errors(i, k), vertex_variances[i]);
    }
    double gain = std::max(variance_ratio * signal / row_error,
                           select_quantile(vertex_gains, kCoveredVertexFraction));
    for (std::size_t e = 2 * k; e < std::min(2 * k + 2, extreme_variances.size()); ++e) {
      gain = std::max(gain, solve_gain(extreme_errors(e, k), extreme_variances[e]));
    }
    error_scale.variance_gains[k] = gain;
  }
}

// Weighted ridge regression of the estimator's posterior mean on the covariances with the centers.
// Returns nothing if the factorization fails.
std::optional<Matrix> fit_reference_weights(const ErrorEstimator& estimator,
                                            const SupportedRegions& boundary,
                                            const ErrorScale& error_scale) {
  // An interval at an extreme relies on the reference there.
  constexpr double kExtremeRootWeight = 10;
  Matrix points = estimator.sample_points();
  for (const Matrix* part : {&boundary.vertices, &boundary.extremes}) {
    for (std::size_t i = 0; i < part->rows(); ++i) points.append_row(part->row(i));
  }
  const Matrix X = estimator.coordinates().decode_points(points);
  const Matrix means = estimator.predict_reference(points);
  const std::size_t n = points.rows(), m = means.cols(), c = error_scale.centers.rows();
  CenterProcess process(error_scale);
  Matrix features(c, n), targets(m, n);
  for (std::size_t i = 0; i < n; ++i) {
    const double root_weight = i + boundary.extremes.rows() < n ? 1.0 : kExtremeRootWeight;
    process.evaluate(X, i);
    const VectorView whitened = process.whitened_covariances();
    for (std::size_t j = 0; j < c; ++j) features(j, i) = root_weight * whitened[j];
    for (std::size_t k = 0; k < m; ++k) targets(k, i) = root_weight * means(i, k);
  }
  const ProductKernels& products = kernels<ProductKernels>();
  Matrix gram(c, c), right_sides(m, c);
  products.add_row_products(features.data(), n, c, features.data(), n, c, n, true, gram.data(), c);
  products.add_row_products(targets.data(), n, m, features.data(), n, c, n, false,
                            right_sides.data(), c);
  const Vector ridge(c, std::ranges::min(error_scale.noise_variances));
  std::optional<Matrix> solutions = solve_ridge(std::move(gram), ridge, std::move(right_sides));
  if (!solutions) return std::nullopt;
  const Scaling& scaling = estimator.model().outputs.scaling;
  Matrix weights(m, c + 1);
  for (std::size_t k = 0; k < m; ++k) {
    solve_lower_transposed(process.factor(), solutions->row(k));
    add_scaled(weights.row(k).first(c), scaling.scale[k], solutions->row(k));
    weights(k, c) = scaling.mean[k];
  }
  return weights;
}

// An unusually large difference from the reference counts as an error of the model, in units of
// the held-out RMSE. It counts for less if the reference is much less accurate than the model.
void fit_reference_gains(const ErrorEstimator& estimator, ErrorScale& error_scale) {
  constexpr double kUnscaledRowFraction = 0.9, kMinErrorOverDifference = 0.3;
  const Model& model = estimator.model();
  const Matrix X = estimator.coordinates().decode_points(estimator.sample_points());
  const Matrix predictions = predict(model, X, {.threads = 1});
  Matrix squared_differences(model.output_count(), X.rows());
  CenterProcess process(error_scale);
  for (std::size_t first = 0; first < X.rows(); first += kBlockRows) {
    process.compute_block_variances(X, first);
    for (std::size_t k = 0; k < model.output_count(); ++k) {
      const RowBlockVector references = process.compute_block_references(k);
      for (std::size_t i = first; i < std::min(first + kBlockRows, X.rows()); ++i) {
        squared_differences(k, i) = square(predictions(i, k) - references.at[i - first]);
      }
    }
  }
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    const VectorView values = squared_differences.row(k);
    const double squared_error = std::max(square(model.report.held_out.value().rmse[k]),
                                          square(kMinErrorOverDifference) * compute_mean(values));
    error_scale.reference_thresholds.push_back(
        select_quantile(to_vector(values), kUnscaledRowFraction));
    error_scale.reference_gains.push_back(std::isnormal(squared_error) ? 1 / squared_error : 0.0);
  }
}

}  // namespace

ErrorScale fit_error_scale(const ErrorEstimator& estimator, const SupportedRegions& boundary) {
  ErrorScale error_scale = create_error_scale(estimator, estimator.model().output_count());
  fit_variance_gains(estimator, boundary, error_scale);
  if (std::optional<Matrix> weights = fit_reference_weights(estimator, boundary, error_scale)) {
    error_scale.reference_weights = std::move(*weights);
    fit_reference_gains(estimator, error_scale);
  }
  return error_scale;
}

double fit_magnitude_gain(VectorView predictions, VectorView errors) {
  // The required increase of the log likelihood, in total and per row. The second keeps a slight
  // dependence in many correlated rows from counting.
  constexpr double kMinTotalGain = 6, kMinGainPerRow = 0.05;
  constexpr double kGainStep = 1.6, kMaxMagnitudeRange = 1e12;
  const auto n = static_cast<double>(errors.size());
  // Of a Laplace distribution, which a few large errors influence less than they do a Gaussian.
  const auto compute_log_likelihood = [&](double gain) {
    double error_sum = 0.0, log_scale_sum = 0.0;
    for (std::size_t i = 0; i < errors.size(); ++i) {
      const double error_scale = std::sqrt(1 + square(gain * predictions[i]));
      error_sum += std::abs(errors[i]) / error_scale;
      log_scale_sum += std::log(error_scale);
    }
    return -n * std::log(error_sum) - log_scale_sum;
  };
  const double max_magnitude = max_abs(predictions);
  if (max_magnitude == 0 || max_abs(errors) == 0) return 0.0;
  // Beyond this gain the scale at 0 would be far below the scale at nearly all rows.
  Vector magnitudes = to_vector(predictions);
  for (double& value : magnitudes) value = std::abs(value);
  const double max_gain =
      2 / std::max(select_quantile(magnitudes, 0.02), max_magnitude / kMaxMagnitudeRange);
  double best_gain = 0.0;
  double best_likelihood = compute_log_likelihood(0) + std::max(kMinTotalGain, kMinGainPerRow * n);
  for (int step = 0; std::pow(kGainStep, step) <= max_gain * max_magnitude; ++step) {
    const double gain = std::pow(kGainStep, step) / max_magnitude;
    const double likelihood = compute_log_likelihood(gain);
    if (likelihood <= best_likelihood) continue;
    best_likelihood = likelihood;
    best_gain = gain;
  }
  return best_gain;
}

}  // namespace difftree::detail
