#include "training/screening/trimmed_regression.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "linalg/cholesky.hpp"

namespace difftree::detail {
namespace {

// A residual above this multiple of the median absolute residual is trimmed: 4 standard deviations
// of normal noise.
constexpr double kTrimRatio = 6.0;
constexpr int kMaxTrimIterations = 12;
// Per row, on features of unit magnitude. It only resolves collinear features.
constexpr double kFeatureRidge = 1e-7;

// Independent partial sums let the compiler use vector instructions.
double sum_products(VectorView a, VectorView b) {
  std::array<double, 8> sums{};
  std::size_t i = 0;
  for (; i + sums.size() <= a.size(); i += sums.size()) {
#pragma GCC unroll 8
    for (std::size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  double total = dot(a.subspan(i), b.subspan(i));
  for (const double sum : sums) total += sum;
  return total;
}

Matrix factorize_gram_matrix(Matrix gram) {
  require(cholesky(gram), "X has values too extreme for double precision; rescale its columns");
  return gram;
}

}  // namespace

std::size_t TrimmedRegression::count_terms(std::size_t dimension, int degree) {
  return 1 + (degree >= 1 ? dimension : 0) + (degree >= 2 ? dimension * (dimension + 1) / 2 : 0);
}

TrimmedRegression::TrimmedRegression(const NeighborIndex& index, RowSpan rows,
                                     std::size_t origin_row, int degree)
    : features_(count_terms(index.dimension(), degree), rows.size(), 1.0) {
  const std::size_t dimension = degree >= 1 ? index.dimension() : 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t axis = 0; axis < dimension; ++axis) {
      features_(1 + axis, i) =
          index.get_coordinate(rows[i], axis) - index.get_coordinate(origin_row, axis);
    }
  }
  for (std::size_t axis = 0; axis < dimension; ++axis) {
    const double radius = max_abs(features_.row(1 + axis));
    if (radius > 1e-100) scale(features_.row(1 + axis), 1 / radius);
  }
  for (std::size_t a = 1, term = 1 + dimension; degree >= 2 && a <= dimension; ++a) {
    for (std::size_t b = 1; b <= a; ++b, ++term) {
      for (std::size_t i = 0; i < rows.size(); ++i) {
        features_(term, i) = features_(a, i) * features_(b, i);
      }
    }
  }
  gram_ = Matrix(features_.rows(), features_.rows());
  for (std::size_t a = 0; a < gram_.rows(); ++a) {
    for (std::size_t b = 0; b <= a; ++b)
      gram_(a, b) = sum_products(features_.row(a), features_.row(b));
    if (a > 0) gram_(a, a) += kFeatureRidge * rows.size();
  }
  factor_ = factorize_gram_matrix(gram_);
}

void TrimmedRegression::solve(VectorView targets, TrimmedFit& result) const {
  const std::size_t term_count = features_.rows();
  Vector kept_targets = to_vector(targets), coefficients(term_count);
  Matrix gram = gram_;
  for (const std::size_t i : result.trimmed_indices) {
    kept_targets[i] = 0.0;
    for (std::size_t a = 0; a < term_count; ++a) {
      for (std::size_t b = 0; b <= a; ++b) gram(a, b) -= features_(a, i) * features_(b, i);
    }
  }
  const Matrix factor =
      result.trimmed_indices.empty() ? factor_ : factorize_gram_matrix(std::move(gram));
  for (std::size_t t = 0; t < term_count; ++t) {
    coefficients[t] = sum_products(features_.row(t), kept_targets);
  }
  cholesky_solve(factor, coefficients);
  result.intercept = coefficients[0];
  result.residuals = to_vector(targets);
  for (std::size_t t = 0; t < term_count; ++t) {
    add_scaled(result.residuals, -coefficients[t], features_.row(t));
  }
  Vector kept_residuals = result.residuals;
  for (const std::size_t i : result.trimmed_indices) kept_residuals[i] = 0.0;
  const std::size_t degrees_of_freedom =
      targets.size() - result.trimmed_indices.size() - term_count;
  result.residual_stddev =
      std::sqrt(sum_products(kept_residuals, kept_residuals) / degrees_of_freedom);
  Vector origin(term_count);
  origin[0] = 1.0;
  solve_lower(factor, origin);
  result.leverage = dot(origin, origin);
}

TrimmedFit TrimmedRegression::fit(VectorView targets, double min_trimmed_residual,
                                  std::vector<std::size_t> initially_trimmed) const {
  const std::size_t max_trimmed_count = (features_.cols() - features_.rows()) * 2 / 5;
  TrimmedFit result;
  result.trimmed_indices = std::move(initially_trimmed);
  result.trimmed_indices.resize(std::min(result.trimmed_indices.size(), max_trimmed_count));
  solve(targets, result);
  Vector magnitudes(targets.size());
  for (int iteration = 0; iteration < kMaxTrimIterations; ++iteration) {
    std::ranges::transform(result.residuals, magnitudes.begin(),
                           [](double r) { return std::abs(r); });
    if (result.trimmed_indices.empty() && max_abs(magnitudes) <= min_trimmed_residual) break;
    Vector kept_magnitudes = magnitudes;
    for (const std::size_t i : result.trimmed_indices) kept_magnitudes[i] = 0.0;
    // An odd stride through at most about 100 rows is enough for a median.
    Vector sample;
    for (std::size_t i = 0; i < magnitudes.size(); i += (magnitudes.size() / 100) | 1) {
      sample.push_back(magnitudes[i]);
    }
    const auto median = sample.begin() + std::ssize(sample) / 2;
    std::ranges::nth_element(sample, median);
    // The largest residuals go first, since they inflate those of the rows near them.
    const double threshold =
        std::max({kTrimRatio * *median, 0.7 * max_abs(kept_magnitudes), min_trimmed_residual});
    std::vector<std::size_t> trimmed;
    for (std::size_t i = 0; i < magnitudes.size(); ++i) {
      if (magnitudes[i] > threshold) trimmed.push_back(i);
    }
    if (trimmed == result.trimmed_indices || trimmed.size() > max_trimmed_count) break;
    result.trimmed_indices = std::move(trimmed);
    solve(targets, result);
  }
  return result;
}

}  // namespace difftree::detail
