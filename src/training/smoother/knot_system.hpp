#pragma once

// Penalised least squares for the values v of a piecewise linear function at K >= 2 knots, one unit
// apart. Each solver costs O(K).

#include "base/monitor.hpp"
#include "difftree/matrix.hpp"

namespace difftree::detail {

/// The squared error as v' A v - 2 b' v plus a constant, where A is tridiagonal.
struct KnotSystem {
  explicit KnotSystem(std::size_t knots) : diagonal(knots), off_diagonal(knots - 1), b(knots) {}

  Vector diagonal;      ///< (K,)
  Vector off_diagonal;  ///< (K - 1,): A(k, k + 1)
  Vector b;             ///< (K,)

  std::size_t size() const { return b.size(); }
  /// A row that lies `fraction` of the way from knot `cell` to the next.
  void add_row(std::size_t cell, double fraction, double y, double weight) {
    const double near = weight * (1 - fraction), far = weight * fraction;
    diagonal[cell] += near * (1 - fraction);
    diagonal[cell + 1] += far * fraction;
    off_diagonal[cell] += near * fraction;
    b[cell] += near * y;
    b[cell + 1] += far * y;
  }
  void add(const KnotSystem& other, double factor);
  /// Without the constant.
  double compute_squared_error(VectorView v) const;
  double compute_total_weight() const;
  /// A penalty weight below this is lost in the round-off of A.
  double compute_negligible_weight() const;
};

/// Minimises v' A v - 2 b' v + the sum of quadratic_weights[k] d[k]^2 + 2 linear_weights[k] d[k],
/// where d[k] is v[k + 1] - v[k]. Eliminating differences instead of values keeps it accurate for
/// arbitrarily large weights.
class TridiagonalSolver {
 public:
  /// Keeps a reference to `system`. Every quadratic weight must be positive.
  void factorize(const KnotSystem& system, VectorView quadratic_weights);
  /// `linear_weights` may be empty.
  void solve(VectorView linear_weights);

  const Vector& values() const { return values_; }
  const Vector& differences() const { return differences_; }

 private:
  const KnotSystem* system_ = nullptr;
  Vector inverse_pivots_;
  Vector gains_;  // d[k] grows by this much for each unit of v[k + 1].
  double last_pivot_ = 0.0;
  Vector values_;
  Vector differences_;
};

/// Penalises the sum of squared first differences.
Vector solve_h1(const KnotSystem& system, double weight);
/// Penalises the sum of squared second differences.
Vector solve_h2(const KnotSystem& system, double weight);
/// Penalises the sum of absolute differences. The objective ends within about `tolerance` of its
/// minimum, relative to the penalty on values of size 1.
Vector solve_tv(const KnotSystem& system, double weight, double tolerance, Monitor& monitor);
/// The smallest weight at which solve_tv gives a constant.
double compute_flattening_weight(const KnotSystem& system);

}  // namespace difftree::detail
