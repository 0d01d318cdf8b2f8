#pragma once

// An OptimizationProblem whose expressions are affine in numbered variables. Variable j < p is
// feature j, variable p + k is output k, and variable p + m + t is nonlinear term t.

#include <string>
#include <vector>

#include "base/vectors.hpp"
#include "difftree/affine_expression.hpp"
#include "difftree/problem.hpp"
#include "models/search_space.hpp"
#include "problem/operations.hpp"

namespace difftree::detail {

/// lo <= expression <= hi. The expression's constant is 0, a side may be infinite, and lo == hi is
/// an equality. There may be no terms, as in "x - x <= 1".
struct LinearConstraint {
  AffineExpression expression;
  double lo = -kInfinity;
  double hi = kInfinity;
  std::string text;  ///< The source text.
};

/// One nonlinear operation on affine expressions in earlier variables.
struct NonlinearTerm {
  /// multiply, divide, maximum, or, of `left` alone: power, exp, log or abs.
  Operation operation = Operation::multiply;
  AffineExpression left;
  AffineExpression right;  ///< For a power, the constant exponent.
  /// The divisor, or else `left`, is in this range at every feasible point.
  ValueRange operand_range;
  std::string description;  ///< The term's text and its source, for error messages.
};

/// The terms of each expression are combined.
struct LinearProblem {
  AffineExpression objective;
  bool maximize = false;
  std::vector<LinearConstraint> constraints;
  SearchSpace space;
  std::vector<std::size_t> integers;  ///< The integer features, indicators included, ascending.
  std::vector<IndicatorGroup> indicator_groups;
  std::size_t output_count = 0;
  std::vector<NonlinearTerm> nonlinear_terms;
  /// A search may stop once its gap is below this fraction of the objective's magnitude.
  double relative_gap = 0.0;
  std::vector<Vector> start_points;  ///< Features that a search may try first; feasible or not.

  std::size_t input_count() const { return space.box.lo.size(); }
  std::size_t first_term_variable() const { return input_count() + output_count; }
  std::size_t variable_count() const { return first_term_variable() + nonlinear_terms.size(); }
  /// +1 or -1: get_sign() * objective is to be maximised.
  double get_sign() const { return maximize ? 1.0 : -1.0; }
  /// Whether the objective, a constraint or a nonlinear term depends on this output.
  bool uses_output(std::size_t output) const;
};

/// Both must have their terms combined.
bool is_same_expression(const AffineExpression& a, const AffineExpression& b);

/// For each nonlinear term, whether the objective or a constraint depends on it.
std::vector<bool> find_used_terms(const LinearProblem& problem);

inline ValueRange get_range(const Box& box, std::size_t variable) {
  return {box.lo[variable], box.hi[variable]};
}

/// The range over a box of its variables, rounded outwards.
ValueRange bound_affine_expression(const AffineExpression& expression, const Box& box);

/// Throws InvalidInput if an expression is not affine, or `problem` does not match the model.
LinearProblem to_linear_problem(const Model& model, const OptimizationProblem& problem);
/// The same, but each nonlinear operation becomes a variable of `nonlinear_terms`.
LinearProblem lift_problem(const Model& model, const OptimizationProblem& problem);

}  // namespace difftree::detail
