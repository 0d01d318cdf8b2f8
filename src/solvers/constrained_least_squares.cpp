#include "solvers/constrained_least_squares.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/products.hpp"

namespace difftree::detail {
namespace {

// An equality that the basis violates by less than this is implied by the earlier ones.
constexpr double kImpliedEqualityTolerance = 1e-11;
// A constraint that depends on others is inconsistent if it is violated by more than this.
constexpr double kInconsistencyTolerance = 1e-9;
// A normal depends on the active ones if this fraction of it is orthogonal to them.
constexpr double kDependentNormalFraction = 1e-10;

double multiply_terms(const LinearTerms& terms, VectorView x) {
  double sum = 0.0;
  for (std::size_t t = 0; t < terms.variables.size(); ++t) {
    sum += terms.coefficients[t] * x[terms.variables[t]];
  }
  return sum;
}

}  // namespace

ConstrainedLeastSquares::ConstrainedLeastSquares(std::size_t unknown_count)
    : basis_(identity(unknown_count)), rank_(unknown_count), origin_(unknown_count) {}

bool ConstrainedLeastSquares::add_equalities(std::span<const AffineExpression> expressions) {
  const std::size_t width = expressions.size();
  Matrix violations(rank_, width);
  for (std::size_t e = 0; e < violations.size(); ++e) {
    violations.data()[e] = multiply_terms(expressions[e % width].terms, basis_.row(e / width));
  }
  while (rank_ * width > 0) {
    const VectorView remaining = violations.values().first(rank_ * width);
    const auto pivot =
        std::ranges::max_element(remaining, {}, [](double v) { return std::abs(v); });
    if (std::abs(*pivot) < kImpliedEqualityTolerance) break;
    const auto entry = static_cast<std::size_t>(pivot - remaining.begin());
    const std::size_t row = entry / width, column = entry % width;
    if (row != --rank_) {
      std::ranges::swap_ranges(basis_.row(row), basis_.row(rank_));
      std::ranges::swap_ranges(violations.row(row), violations.row(rank_));
    }
    add_scaled(origin_, -expressions[column].evaluate(origin_) / violations(rank_, column),
               basis_.row(rank_));
    for (std::size_t b = 0; b < rank_; ++b) {
      const double factor = -violations(b, column) / violations(rank_, column);
      if (factor == 0) continue;
      add_scaled(basis_.row(b), factor, basis_.row(rank_));
      add_scaled(violations.row(b), factor, violations.row(rank_));
    }
  }
  return std::ranges::all_of(expressions, [&](const AffineExpression& expression) {
    return std::abs(expression.evaluate(origin_)) <= kInconsistencyTolerance;
  });
}

Vector ConstrainedLeastSquares::multiply_blocks(VectorView x) const {
  const std::size_t size = blocks_.cols();
  Vector product(x.size());
  for (std::size_t u = 0; u < x.size(); ++u) {
    if (x[u] == 0) continue;
    add_scaled(VectorSpan(product).subspan(u - u % size, size), x[u], blocks_.row(u));
  }
  return product;
}

void ConstrainedLeastSquares::factorize(Matrix blocks) {
  blocks_ = std::move(blocks);
  if (rank_ == 0) return;
  const MatrixView basis = MatrixView(basis_).slice_rows(0, rank_);
  Matrix image;
  for (std::size_t b = 0; b < rank_; ++b) image.append_row(multiply_blocks(basis_.row(b)));
  const JitteredCholesky result = factorize_with_jitter(multiply(image, basis.transposed()));
  require(result.succeeded(), "the normal equations of the constrained fit are not finite");
  basis_ = multiply(MatrixView(invert_transposed(result.factor)).transposed(), basis);
  basis_scale_ = max_abs(basis_.values());
}

void ConstrainedLeastSquares::set_right_side(VectorView b) {
  Vector gradient = multiply_blocks(origin_);
  add_scaled(gradient, -1.0, b);
  x_ = origin_;
  for (std::size_t r = 0; r < rank_; ++r) {
    add_scaled(x_, -dot_simd(basis_.row(r), gradient), basis_.row(r));
  }
  inequalities_.clear();
  allowed_violations_.clear();
  orthonormal_rows_.clear();
  triangle_columns_.clear();
  multipliers_.clear();
}

void ConstrainedLeastSquares::add_inequality(AffineExpression expression) {
  allowed_violations_.push_back(kTolerance + 16 * kEpsilon * norm(expression.terms.coefficients));
  inequalities_.push_back(std::move(expression));
}

bool ConstrainedLeastSquares::solve(Monitor& monitor) {
  // In exact arithmetic the objective increases in every step. The limit ends cycles of round-off.
  const std::size_t max_step_count = 20 * (rank_ + 10) + 2 * inequalities_.size();
  for (std::size_t step = 0; step < max_step_count; ++step) {
    monitor.check_cancellation();
    std::pair<double, std::size_t> worst{0.0, 0};
    for (std::size_t index = 0; index < inequalities_.size(); ++index) {
      worst =
          std::max(worst, {inequalities_[index].evaluate(x_) - allowed_violations_[index], index});
    }
    if (worst.first <= 0) break;
    if (!activate_inequality(worst.second)) return false;
  }
  return true;
}

// Raises the inequality's multiplier until it holds, and drops the active inequalities whose
// multipliers reach 0 on the way.
bool ConstrainedLeastSquares::activate_inequality(std::size_t index) {
  const AffineExpression& inequality = inequalities_[index];
  Vector normal(rank_), displacement(rank_);
  for (std::size_t r = 0; r < rank_; ++r)
    normal[r] = multiply_terms(inequality.terms, basis_.row(r));
  const double min_length = kDependentNormalFraction * norm(normal) +
                            64 * kEpsilon * basis_scale_ * norm(inequality.terms.coefficients);
  double violation = inequality.evaluate(x_), multiplier = 0.0;
  while (true) {
    const std::size_t active_count = multipliers_.size();
    Vector column(active_count), orthogonal = normal;
    for (int pass = 0; pass < 2; ++pass) {
      for (std::size_t i = 0; i < active_count; ++i) {
        const double component = dot_simd(orthonormal_rows_[i], orthogonal);
        column[i] += component;
        add_scaled(orthogonal, -component, orthonormal_rows_[i]);
      }
    }
    const double length = norm(orthogonal);
    const bool is_dependent = length <= min_length;
    if (is_dependent && multiplier == 0 && violation <= 10 * allowed_violations_[index]) {
      allowed_violations_[index] = 2 * violation;
      return true;
    }
    Vector rates = column;
    std::pair<double, std::size_t> blocking{kInfinity, 0};
    for (std::size_t i = active_count; i-- > 0;) {
      rates[i] /= triangle_columns_[i][i];
      add_scaled(VectorSpan(rates).first(i), -rates[i], triangle_columns_[i]);
      if (rates[i] * norm(triangle_columns_[i]) > min_length) {
        blocking = std::min(blocking, {std::max(multipliers_[i], 0.0) / rates[i], i});
      }
    }
    const double full_step = is_dependent ? kInfinity : violation / square(length);
    const double step = std::min(full_step, blocking.first);
    if (step == kInfinity) {
      if (violation > kInconsistencyTolerance) return false;
      allowed_violations_[index] = 2 * violation;
      break;
    }
    multiplier += step;
    add_scaled(multipliers_, -step, rates);
    if (!is_dependent) {
      add_scaled(displacement, -step, orthogonal);
      violation -= step * square(length);
    }
    if (step < full_step) {
      deactivate_inequality(blocking.second);
      continue;
    }
    scale(orthogonal, 1 / length);
    column.push_back(length);
    orthonormal_rows_.push_back(std::move(orthogonal));
    triangle_columns_.push_back(std::move(column));
    multipliers_.push_back(multiplier);
    break;
  }
  for (std::size_t r = 0; r < rank_; ++r) add_scaled(x_, displacement[r], basis_.row(r));
  return true;
}

// Removes a column, and restores the triangle by Givens rotations.
void ConstrainedLeastSquares::deactivate_inequality(std::size_t position) {
  const auto offset = static_cast<std::ptrdiff_t>(position);
  multipliers_.erase(multipliers_.begin() + offset);
  triangle_columns_.erase(triangle_columns_.begin() + offset);
  for (std::size_t i = position; i < triangle_columns_.size(); ++i) {
    const double radius = std::hypot(triangle_columns_[i][i], triangle_columns_[i][i + 1]);
    const double cosine = triangle_columns_[i][i] / radius;
    const double sine = triangle_columns_[i][i + 1] / radius;
    const auto rotate = [cosine, sine](double& a, double& b) {
      const double first = cosine * a + sine * b;
      b = cosine * b - sine * a;
      a = first;
    };
    for (std::size_t c = i; c < triangle_columns_.size(); ++c) {
      rotate(triangle_columns_[c][i], triangle_columns_[c][i + 1]);
    }
    triangle_columns_[i].pop_back();
    for (std::size_t r = 0; r < rank_; ++r)
      rotate(orthonormal_rows_[i][r], orthonormal_rows_[i + 1][r]);
  }
  orthonormal_rows_.pop_back();
}

}  // namespace difftree::detail
