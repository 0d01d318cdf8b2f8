#pragma once

// Mehrotra's predictor-corrector method for a quadratic program whose Hessian and inequalities
// couple only nearby unknowns. An iteration is linear in their number, and about 20 suffice however
// many inequalities are active.

#include <span>

#include "base/monitor.hpp"
#include "difftree/affine_expression.hpp"
#include "difftree/matrix.hpp"

namespace difftree::detail {

/// Approximately minimises x' A x / 2 subject to each expression <= 0. `bands` (unknowns, width)
/// holds A(i, i - offset) at (i, offset), and the variables of an expression differ by less than
/// that width. If the feasible set has an interior, the result usually lies in it.
Vector minimize_banded_quadratic(const Matrix& bands,
                                 std::span<const AffineExpression> inequalities, Monitor& monitor);

}  // namespace difftree::detail
