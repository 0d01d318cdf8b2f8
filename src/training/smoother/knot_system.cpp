#include "training/smoother/knot_system.hpp"

#include <algorithm>
#include <numeric>

#include "base/vectors.hpp"

namespace difftree::detail {

void KnotSystem::add(const KnotSystem& other, double factor) {
  add_scaled(diagonal, factor, other.diagonal);
  add_scaled(off_diagonal, factor, other.off_diagonal);
  add_scaled(b, factor, other.b);
}

double KnotSystem::compute_squared_error(VectorView v) const {
  double sum = 0.0;
  for (std::size_t k = 0; k < size(); ++k) {
    const double neighbour = k + 1 < size() ? off_diagonal[k] * v[k + 1] : 0.0;
    sum += v[k] * (diagonal[k] * v[k] + 2 * (neighbour - b[k]));
  }
  return sum;
}

double KnotSystem::compute_total_weight() const {
  return std::reduce(diagonal.begin(), diagonal.end()) +
         2 * std::reduce(off_diagonal.begin(), off_diagonal.end());
}

double KnotSystem::compute_negligible_weight() const { return 1e-12 * max_abs(diagonal); }

// With the knots before k eliminated, the cost is a v[k]^2 - 2 g v[k]. Writing v[k] as
// v[k + 1] - d[k] and minimising over d[k] gives the same form in v[k + 1].
void TridiagonalSolver::factorize(const KnotSystem& system, VectorView quadratic_weights) {
  const std::size_t cells = system.size() - 1;
  system_ = &system;
  inverse_pivots_.resize(cells);
  gains_.resize(cells);
  double a = system.diagonal[0];
  for (std::size_t k = 0; k < cells; ++k) {
    const double coupling = a + system.off_diagonal[k];
    inverse_pivots_[k] = 1 / (a + quadratic_weights[k]);
    gains_[k] = coupling * inverse_pivots_[k];
    const double carried = a + 2 * system.off_diagonal[k] + system.diagonal[k + 1];
    a = std::max(carried - coupling * gains_[k], 0.0);
  }
  last_pivot_ = a;
}

void TridiagonalSolver::solve(VectorView linear_weights) {
  const std::size_t cells = gains_.size();
  values_.resize(cells + 1);
  differences_.resize(cells);
  double g = system_->b[0];
  for (std::size_t k = 0; k < cells; ++k) {
    const double right_side = g + (linear_weights.empty() ? 0.0 : linear_weights[k]);
    differences_[k] = -right_side * inverse_pivots_[k];
    g = (g + system_->b[k + 1]) - gains_[k] * right_side;
  }
  double v = values_[cells] = last_pivot_ > 0 ? g / last_pivot_ : 0.0;
  for (std::size_t k = cells; k-- > 0;) {
    differences_[k] += gains_[k] * v;
    values_[k] = v -= differences_[k];
  }
}

Vector solve_h1(const KnotSystem& system, double weight) {
  TridiagonalSolver solver;
  solver.factorize(system,
                   Vector(system.size() - 1, std::max(weight, system.compute_negligible_weight())));
  solver.solve({});
  return solver.values();
}

// The same elimination on the pair (v, d) = (v[k], v[k] - v[k - 1]), whose cost so far is
// vv v^2 + 2 vd v d + dd d^2 - 2 gv v - 2 gd d. The weight is only ever added to a pivot, whereas
// the pentadiagonal normal equations would lose K^4 epsilons.
Vector solve_h2(const KnotSystem& system, double weight) {
  weight = std::max(weight, system.compute_negligible_weight());
  struct SecondDifference {
    double per_value, per_slope, offset;  // The second difference at k, from v[k] and the next d.
  };
  const std::size_t last = system.size() - 1;
  std::vector<SecondDifference> second_differences(last);
  double vv = system.diagonal[0], vd = 0.0, dd = 0.0, gv = system.b[0], gd = 0.0;
  for (std::size_t k = 0; k < last; ++k) {
    const double inverse = 1 / (dd + weight), retained_fraction = weight * inverse;
    second_differences[k] = {vd * inverse, dd * inverse, -gd * inverse};
    vv -= vd * vd * inverse;
    gv -= vd * gd * inverse;
    vd *= retained_fraction;
    gd *= retained_fraction;
    // Move to the next knot, where the old v is v - d.
    dd = std::max(dd * retained_fraction + vv - 2 * vd, 0.0);
    vd -= vv + system.off_diagonal[k];
    vv += 2 * system.off_diagonal[k] + system.diagonal[k + 1];
    gd -= gv;
    gv += system.b[k + 1];
  }
  // Rows at a single x leave the slope free, and it is then 0.
  const double determinant = vv * dd - vd * vd;
  double d = determinant > 1e-14 * vv * dd ? (vv * gd - vd * gv) / determinant : 0.0;
  Vector values(last + 1);
  values[last] = vv > 0 ? (gv - vd * d) / vv : 0.0;
  for (std::size_t k = last; k-- > 0;) {
    values[k] = values[k + 1] - d;
    d -= second_differences[k].per_value * values[k] + second_differences[k].per_slope * d +
         second_differences[k].offset;
  }
  return values;
}

}  // namespace difftree::detail
