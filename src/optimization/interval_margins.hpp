#pragma once

// The margin by which a constraint must hold on a model's predictions, so that it holds in the true
// system except with a given risk, and affine approximations of that margin.

#include "difftree/affine_expression.hpp"
#include "difftree/problem.hpp"

namespace difftree::detail {

/// One side of a constraint on outputs: sign * (expression - limit) <= 0.
struct ChanceConstraint {
  Expression expression;
  double sign = 1.0;
  double limit = 0.0;
  double risk = 0.0;  ///< The allowed probability of a violation.
};

/// Each is (n,). A row satisfies the chance constraint if its margin is at most its slack.
struct MarginValues {
  Vector slacks;   ///< sign * (limit - expression) at the prediction.
  Vector margins;  ///< By how much the expression can be worse within the prediction intervals.
};

/// The smallest risk that the model's intervals resolve.
double get_min_risk(const Model& model);

/// At the rows X (n, p). The model's categories must be expanded.
MarginValues compute_margins(const Model& model, const ChanceConstraint& constraint, MatrixView X);

/// The margin's tangent at x in the variables that are neither fixed nor indicators.
AffineExpression linearize_margin(const Model& model, const ChanceConstraint& constraint,
                                  const OptimizationProblem& problem, VectorView x);

}  // namespace difftree::detail
