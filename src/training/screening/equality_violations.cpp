#include "training/screening/equality_violations.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/eigendecomposition.hpp"
#include "linalg/products.hpp"

namespace difftree::detail {
namespace {

// The cost grows with the cube of the input count.
constexpr std::size_t kMaxInputsForEqualities = 64;
constexpr std::size_t kEqualitySampleSize = 512;
// The largest standard deviation along an equality, in standardised units. Rounding stays below it.
constexpr double kMaxEqualitySpread = 0.02;
// Above this eigenvalue there is no equality, even after the violating rows are removed.
constexpr double kMaxContaminatedVariance = 0.5;
// A violation is this many times the largest residual of the other rows, and at least
// kMinViolation.
constexpr double kViolationRatio = 10;
constexpr double kMinViolation = 0.05;

// The principal axes of the standardised inputs of some rows.
class PrincipalAxes {
 public:
  PrincipalAxes(MatrixView X, RowSpan rows) : X_(X), means_(X.cols()), factors_(X.cols()) {
    Matrix columns = MatrixView(X.copy_rows(rows)).transposed().copy();
    for (std::size_t j = 0; j < X.cols(); ++j) {
      const VectorSpan values = columns.row(j);
      const double origin = values[0];
      double mean_offset = 0.0;
      for (double& value : values) mean_offset += (value -= origin) / rows.size();
      for (double& value : values) value -= mean_offset;
      const double length = norm(values);
      means_[j] = origin + mean_offset;
      factors_[j] = length > 0 ? std::sqrt(rows.size()) / length : 0.0;
      scale(values, length > 0 ? 1 / length : 0.0);
    }
    Matrix correlation = multiply(columns, MatrixView(columns).transposed());
    // The unit diagonal keeps a constant input from being an equality.
    for (std::size_t j = 0; j < X.cols(); ++j) correlation(j, j) = 1.0;
    eigen_ = decompose_symmetric(correlation);
  }

  /// Ascending in `axis`.
  double get_variance(std::size_t axis) const { return eigen_.values[axis]; }

  double compute_term(std::size_t row, std::size_t axis, std::size_t input) const {
    return eigen_.vectors(axis, input) * (X_(row, input) - means_[input]) * factors_[input];
  }

  double project_row(std::size_t row, std::size_t axis) const {
    double sum = 0.0;
    for (std::size_t j = 0; j < means_.size(); ++j) sum += compute_term(row, axis, j);
    return sum;
  }

  /// The squared Mahalanobis distance, along the axes that could be equalities.
  double compute_squared_distance(std::size_t row) const {
    double sum = 0.0;
    for (std::size_t a = 0; a < means_.size() && get_variance(a) < kMaxContaminatedVariance; ++a) {
      sum += square(project_row(row, a)) / (get_variance(a) + square(kMinViolation) / X_.rows());
    }
    return sum;
  }

 private:
  MatrixView X_;
  Vector means_;
  Vector factors_;
  SymmetricEigen eigen_;
};

// More violating rows than this are part of the design.
std::size_t get_max_violation_count(std::size_t row_count) {
  return std::max<std::size_t>(row_count < 40 ? 1 : 2, row_count / 50);
}

}  // namespace

std::vector<EqualityViolation> find_equality_violations(MatrixView X, RowSpan rows) {
  const std::size_t p = X.cols();
  if (p < 2 || p > kMaxInputsForEqualities || rows.size() < 2 * p + 10) return {};
  std::vector<std::size_t> inliers = sample_rows(rows, kEqualitySampleSize);
  const PrincipalAxes contaminated(X, inliers);
  if (!(contaminated.get_variance(0) < kMaxContaminatedVariance)) return {};
  std::vector<std::pair<double, std::size_t>> distances;
  for (const std::size_t row : inliers) {
    distances.emplace_back(contaminated.compute_squared_distance(row), row);
  }
  std::ranges::sort(distances);
  inliers.resize(inliers.size() - 2 * get_max_violation_count(inliers.size()));
  for (std::size_t i = 0; i < inliers.size(); ++i) inliers[i] = distances[i].second;

  const PrincipalAxes axes(X, inliers);
  Vector limits;
  for (std::size_t a = 0; a < p && axes.get_variance(a) < square(kMaxEqualitySpread); ++a) {
    double& limit = limits.emplace_back(kMinViolation);
    for (const std::size_t row : inliers) {
      limit = std::max(limit, kViolationRatio * std::abs(axes.project_row(row, a)));
    }
  }
  std::vector<EqualityViolation> violations;
  for (const std::size_t row : rows) {
    for (std::size_t a = 0; a < limits.size(); ++a) {
      const double residual = axes.project_row(row, a);
      if (std::abs(residual) <= limits[a]) continue;
      Vector terms(p);
      for (std::size_t j = 0; j < p; ++j) terms[j] = residual * axes.compute_term(row, a, j);
      violations.push_back(
          {row, static_cast<std::size_t>(std::ranges::max_element(terms) - terms.begin())});
      break;
    }
  }
  if (violations.size() > get_max_violation_count(rows.size())) return {};
  return violations;
}

}  // namespace difftree::detail
