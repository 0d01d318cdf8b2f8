#pragma once

// Least squares under linear constraints. Equalities are eliminated, and inequalities are handled
// by the dual active-set method of Goldfarb and Idnani (Mathematical Programming 27, 1983), which
// continues from its last solution when more are added.

#include <cstddef>
#include <span>
#include <vector>

#include "base/monitor.hpp"
#include "difftree/affine_expression.hpp"

namespace difftree::detail {

/// Minimises x' A x / 2 - b' x. Call add_equalities, factorize, set_right_side, and then
/// add_inequality and solve as often as needed. The unknowns and the constraints should be of
/// order 1.
class ConstrainedLeastSquares {
 public:
  /// The violation of an inequality that a solution may keep.
  static constexpr double kTolerance = 1e-12;

  explicit ConstrainedLeastSquares(std::size_t unknown_count);

  /// Requires that each expression is 0. Returns false if they contradict the earlier ones. The
  /// pivots are chosen among all of them, so dependent ones are best added together.
  bool add_equalities(std::span<const AffineExpression> expressions);
  /// A is block-diagonal, and `blocks` (unknowns, block size) holds its symmetric blocks. Throws
  /// InvalidInput unless they are finite.
  void factorize(Matrix blocks);
  /// Sets b, and removes all inequalities.
  void set_right_side(VectorView b);
  /// Requires expression <= 0.
  void add_inequality(AffineExpression expression);
  /// False if no point satisfies the constraints.
  [[nodiscard]] bool solve(Monitor& monitor);

  const Vector& solution() const { return x_; }

 private:
  Vector multiply_blocks(VectorView x) const;
  bool activate_inequality(std::size_t index);
  void deactivate_inequality(std::size_t position);

  // The points that satisfy the equalities are origin_ plus a combination of the first rank_ rows
  // of basis_. After factorize, those rows are orthonormal under A.
  Matrix basis_;
  std::size_t rank_;
  Vector origin_;
  Matrix blocks_;
  double basis_scale_ = 0.0;
  Vector x_;

  std::vector<AffineExpression> inequalities_;
  Vector allowed_violations_;
  // The QR factorisation of the active inequalities' normals, in the coordinates of basis_.
  std::vector<Vector> orthonormal_rows_;
  std::vector<Vector> triangle_columns_;
  Vector multipliers_;
};

}  // namespace difftree::detail
