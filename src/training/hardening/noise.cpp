#include "training/hardening/noise.hpp"

#include <algorithm>

#include "base/vectors.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/products.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail::hardening {
namespace {

// These keep the covariance of exact or duplicate outputs positive definite, in standardised units.
constexpr double kMinVariance = 1e-14;
constexpr double kRelativeVarianceJitter = 1e-8;
// The weight of alpha's prior, in rows.
constexpr double kPriorRowCount = 3.0;

// The weighted mean of the rows' squared Mahalanobis distances; 0 without rows.
double compute_mean_squared_distance(const CrispFunction& function, const LeafNoise& noise,
                                     const ScaledRows& rows) {
  Matrix whitened = compute_residuals(function, rows);
  double mean = 0.0;
  for (std::size_t i = 0, m = whitened.cols(); i < rows.size(); ++i) {
    const std::size_t leaf = route(function.tree, rows.X.row(i));
    const VectorSpan z = whitened.row(i);
    for (std::size_t k = 0; k < m; ++k) {
      const VectorView factor_row = noise.cholesky_factors.row(leaf * m + k);
      z[k] = (z[k] - dot(factor_row.first(k), z)) / factor_row[k];
    }
    mean += rows.get_weight(i) * dot(z, z) / rows.size();
  }
  return mean;
}

}  // namespace

LeafNoise fit_leaf_noise(const CrispFunction& function, const ScaledRows& rows) {
  const std::size_t m = rows.y.cols(), leaf_count = function.tree.leaf_count();
  const Matrix residuals = compute_residuals(function, rows);
  LeafNoise noise{Matrix(0, m), std::vector<std::int64_t>(leaf_count)};
  std::vector<Matrix> scatters(leaf_count, Matrix(m, m));
  Vector leaf_weights(leaf_count);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::size_t leaf = route(function.tree, rows.X.row(i));
    ++noise.row_counts[leaf];
    leaf_weights[leaf] += rows.get_weight(i);
    for (std::size_t k = 0; k < m; ++k) {
      add_scaled(scatters[leaf].row(k), rows.get_weight(i) * residuals(i, k), residuals.row(i));
    }
  }
  Matrix prior(m, m);
  for (const Matrix& scatter : scatters) {
    add_scaled(prior.values(), (m + 1.0) / rows.size(), scatter.values());
  }
  for (std::size_t leaf = 0; leaf < leaf_count; ++leaf) {
    Matrix& covariance = scatters[leaf];
    add_scaled(covariance.values(), 1.0, prior.values());
    scale(covariance.values(), 1 / (leaf_weights[leaf] + m + 1));
    for (std::size_t k = 0; k < m; ++k) {
      covariance(k, k) += kRelativeVarianceJitter * covariance(k, k) + kMinVariance;
    }
    if (!cholesky(covariance)) covariance = identity(m);
    for (std::size_t k = 0; k < m; ++k) noise.cholesky_factors.append_row(covariance.row(k));
  }
  return noise;
}

double estimate_variance_scale(const CrispFunction& function, const LeafNoise& noise,
                               const ScaledRows& training_rows, const ScaledRows& validation_rows) {
  const auto used_leaf_count =
      std::ranges::count_if(noise.row_counts, [](std::int64_t count) { return count > 0; });
  const double parameter_count =
      (1.0 + training_rows.X.cols()) *
      (function.hinges ? function.hinges->b.size() + 1.0 : 2.0 * used_leaf_count - 1);
  const auto n = static_cast<double>(training_rows.size());
  const double prior = (n + parameter_count) / std::max(n - parameter_count, 0.2 * n);
  // On the training rows the mean is about m, less the outputs that are exact or duplicates.
  const double ratio = compute_mean_squared_distance(function, noise, validation_rows) /
                       std::max(compute_mean_squared_distance(function, noise, training_rows), 1.0);
  return (validation_rows.size() * ratio + kPriorRowCount * prior) /
         (validation_rows.size() + kPriorRowCount);
}

}  // namespace difftree::detail::hardening
