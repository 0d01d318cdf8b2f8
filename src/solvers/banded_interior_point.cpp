#include "solvers/banded_interior_point.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

constexpr int kMaxInteriorIterationCount = 60;
constexpr double kBoundaryStepFraction = 0.995;
// The duality gap at which the iterations end, as a fraction of the objective.
constexpr double kRelativeDualityGap = 1e-11;
// A pivot below this fraction of its diagonal entry is round-off, so its unknown is not moved.
constexpr double kMinRelativeBandPivot = 1e-15;

// L D L', in place. Column 0 receives the inverse of D.
void factorize_bands(Matrix& bands) {
  const std::size_t width = bands.cols();
  Vector scaled(width);  // The entries of a row of L D.
  for (std::size_t i = 0; i < bands.rows(); ++i) {
    const std::size_t count = std::min(i + 1, width);
    double pivot = bands(i, 0);
    for (std::size_t offset = count; offset-- > 1;) {
      double entry = bands(i, offset);
      for (std::size_t k = offset + 1; k < count; ++k)
        entry -= scaled[k] * bands(i - offset, k - offset);
      scaled[offset] = entry;
      bands(i, offset) = entry * bands(i - offset, 0);
      pivot -= entry * bands(i, offset);
    }
    bands(i, 0) = pivot > kMinRelativeBandPivot * bands(i, 0) ? 1 / pivot : 0.0;
  }
}

void solve_factorized_bands(const Matrix& factor, VectorSpan x) {
  for (std::size_t i = 0; i < x.size(); ++i) {
    for (std::size_t k = 1; k < std::min(i + 1, factor.cols()); ++k)
      x[i] -= factor(i, k) * x[i - k];
  }
  for (std::size_t i = 0; i < x.size(); ++i) x[i] *= factor(i, 0);
  for (std::size_t i = x.size(); i-- > 0;) {
    for (std::size_t k = 1; k < std::min(i + 1, factor.cols()); ++k)
      x[i - k] -= factor(i, k) * x[i];
  }
}

Vector multiply_bands(const Matrix& bands, VectorView x) {
  Vector product(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    product[i] += bands(i, 0) * x[i];
    for (std::size_t k = 1; k < std::min(i + 1, bands.cols()); ++k) {
      product[i] += bands(i, k) * x[i - k];
      product[i - k] += bands(i, k) * x[i];
    }
  }
  return product;
}

// A point, or a step. At a solution, expression + slack = 0 and slack * multiplier = 0.
struct PrimalDualPoint {
  Vector x;
  Vector slacks;
  Vector multipliers;

  // The largest multiple of `step`, up to 1, that keeps the slacks and the multipliers positive.
  double compute_step_length(const PrimalDualPoint& step) const {
    double max_rate = kBoundaryStepFraction;
    for (std::size_t r = 0; r < slacks.size(); ++r) {
      max_rate =
          std::max({max_rate, -step.slacks[r] / slacks[r], -step.multipliers[r] / multipliers[r]});
    }
    return kBoundaryStepFraction / max_rate;
  }

  void add_step(double length, const PrimalDualPoint& step) {
    add_scaled(x, length, step.x);
    add_scaled(slacks, length, step.slacks);
    add_scaled(multipliers, length, step.multipliers);
  }
};

// The Newton equations at one point, reduced to the step of x.
class BandedNewtonSystem {
 public:
  BandedNewtonSystem(const Matrix& bands, std::span<const AffineExpression> inequalities,
                     const PrimalDualPoint& point)
      : inequalities_(inequalities),
        point_(point),
        gradient_(multiply_bands(bands, point.x)),
        factor_(bands) {
    for (std::size_t r = 0; r < inequalities.size(); ++r) {
      residuals_.push_back(inequalities[r].evaluate(point.x) + point.slacks[r]);
      const auto& [variables, coefficients] = inequalities[r].terms;
      const double weight = point.multipliers[r] / point.slacks[r];
      for (std::size_t a = 0; a < variables.size(); ++a) {
        for (std::size_t b = 0; b < variables.size(); ++b) {
          if (variables[b] > variables[a]) continue;
          factor_(variables[a], variables[a] - variables[b]) +=
              weight * coefficients[a] * coefficients[b];
        }
      }
    }
    factorize_bands(factor_);
  }

  double compute_objective() const { return dot(gradient_, point_.x) / 2; }

  // Towards slack * multiplier = `products`.
  PrimalDualPoint compute_step(VectorView products) const {
    PrimalDualPoint step{gradient_, Vector(products.size()), Vector(products.size())};
    for (std::size_t r = 0; r < products.size(); ++r) {
      const double force = (products[r] + point_.multipliers[r] * residuals_[r]) / point_.slacks[r];
      const auto& [variables, coefficients] = inequalities_[r].terms;
      for (std::size_t a = 0; a < variables.size(); ++a)
        step.x[variables[a]] += force * coefficients[a];
    }
    scale(step.x, -1.0);
    solve_factorized_bands(factor_, step.x);
    for (std::size_t r = 0; r < products.size(); ++r) {
      double change = residuals_[r];
      const auto& [variables, coefficients] = inequalities_[r].terms;
      for (std::size_t a = 0; a < variables.size(); ++a)
        change += coefficients[a] * step.x[variables[a]];
      step.slacks[r] = -change;
      step.multipliers[r] =
          (products[r] + point_.multipliers[r] * change) / point_.slacks[r] - point_.multipliers[r];
    }
    return step;
  }

 private:
  std::span<const AffineExpression> inequalities_;
  const PrimalDualPoint& point_;
  Vector gradient_;
  Matrix factor_;
  Vector residuals_;
};

}  // namespace

Vector minimize_banded_quadratic(const Matrix& bands,
                                 std::span<const AffineExpression> inequalities, Monitor& monitor) {
  const std::size_t count = inequalities.size();
  PrimalDualPoint point{Vector(bands.rows()), {}, {}};
  double max_violation = 0.0;
  for (const AffineExpression& row : inequalities)
    max_violation = std::max(max_violation, row.constant);
  if (max_violation == 0) return point.x;
  for (const AffineExpression& row : inequalities) {
    point.slacks.push_back(max_violation + std::abs(row.constant));
    point.multipliers.push_back(square(max_violation) / point.slacks.back());
  }
  for (int iteration = 0; iteration < kMaxInteriorIterationCount; ++iteration) {
    monitor.check_cancellation();
    const BandedNewtonSystem system(bands, inequalities, point);
    const double gap = dot(point.slacks, point.multipliers);
    if (gap <= kRelativeDualityGap * system.compute_objective()) break;
    Vector products(count);
    const PrimalDualPoint predictor = system.compute_step(products);
    PrimalDualPoint predicted = point;
    predicted.add_step(point.compute_step_length(predictor), predictor);
    const double centring = std::pow(dot(predicted.slacks, predicted.multipliers) / gap, 3);
    for (std::size_t r = 0; r < count; ++r) {
      products[r] =
          std::min(centring, 1.0) * gap / count - predictor.slacks[r] * predictor.multipliers[r];
    }
    const PrimalDualPoint step = system.compute_step(products);
    if (!std::isfinite(norm(step.x))) break;
    point.add_step(point.compute_step_length(step), step);
  }
  return std::move(point.x);
}

}  // namespace difftree::detail
