#include "problem/linear_problem.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "difftree/features.hpp"
#include "problem/expression_lifting.hpp"

namespace difftree::detail {
namespace {

void check_half_spaces(const HalfSpaces& half_spaces, std::size_t input_count) {
  const auto& [G, h] = half_spaces;
  require(G.rows() == h.size() && (h.empty() || G.cols() == input_count),
          "domain: G has shape ({}, {}), expected ({}, {})", G.rows(), G.cols(), h.size(),
          input_count);
  require_finite("domain: G", G);
  require_finite("domain: h", MatrixView::one_column(h));
}

void set_search_space(const Model& model, const OptimizationProblem& problem,
                      LinearProblem& linear) {
  const std::size_t p = model.inputs.feature_count();
  require(problem.variables.size() == p,
          "the problem has {} variables, but the model has {} features", problem.variables.size(),
          p);
  SearchSpace& space = linear.space = {{}, problem.domain.cuts, problem.domain.regions};
  for (const DecisionVariable& variable : problem.variables) {
    if (variable.type != VariableType::continuous) linear.integers.push_back(space.box.lo.size());
    space.box.lo.push_back(variable.lo);
    space.box.hi.push_back(variable.hi);
  }
  if (model.inputs.categoricals.empty()) {
    check_search_box(model, space.box);
  } else {
    check_search_box({.inputs = expand_categories(model.inputs)}, space.box);
  }
  for (const std::size_t j : linear.integers) {
    if (std::ceil(space.box.lo[j]) <= space.box.hi[j]) continue;
    throw_invalid_input("bounds for the integer input {}, ({}, {}), contain no integer",
                        quote_string(expand_categories(model.inputs).names[j]), space.box.lo[j],
                        space.box.hi[j]);
  }
  check_half_spaces(space.cuts, p);
  for (const HalfSpaces& region : space.regions) check_half_spaces(region, p);
  std::size_t previous_end = 0;
  for (const auto& [first, count] : problem.indicator_groups) {
    require(first >= previous_end && first < p && count > 0 && count <= p - first,
            "indicator_groups must be ascending, disjoint and within the {} variables", p);
    previous_end = first + count;
    for (std::size_t j = first; j < previous_end; ++j) {
      const auto& [type, lo, hi] = problem.variables[j];
      require(type != VariableType::continuous && lo >= 0 && hi <= 1,
              "variable {} is in an indicator group, so it must be an integer in [0, 1]", j);
    }
  }
  linear.indicator_groups = problem.indicator_groups;
}

LinearProblem convert_problem(const Model& model, const OptimizationProblem& problem,
                              bool allows_nonlinear_terms) {
  LinearProblem linear;
  linear.maximize = problem.sense == ObjectiveSense::maximize;
  linear.output_count = model.output_count();
  set_search_space(model, problem, linear);
  linear.objective = lift_expression(problem.objective, linear.maximize ? "maximize" : "minimize",
                                     allows_nonlinear_terms, linear);
  for (const auto& [expression, lo, hi] : problem.constraints) {
    if (!(lo <= hi && lo < kInfinity && hi > -kInfinity)) {
      throw_invalid_input("constraint {} has the empty range ({}, {})",
                          quote_string(expression.text), lo, hi);
    }
    AffineExpression affine =
        lift_expression(expression, "constraint", allows_nonlinear_terms, linear);
    const double constant = std::exchange(affine.constant, 0.0);
    linear.constraints.push_back(
        {std::move(affine), lo - constant, hi - constant, expression.text});
  }
  return linear;
}

}  // namespace

bool LinearProblem::uses_output(std::size_t output) const {
  const auto has_term = [&](const AffineExpression& expression) {
    return std::ranges::binary_search(expression.terms.variables, input_count() + output);
  };
  return has_term(objective) ||
         std::ranges::any_of(constraints, has_term, &LinearConstraint::expression) ||
         std::ranges::any_of(nonlinear_terms, has_term, &NonlinearTerm::left) ||
         std::ranges::any_of(nonlinear_terms, has_term, &NonlinearTerm::right);
}

bool is_same_expression(const AffineExpression& a, const AffineExpression& b) {
  return a.constant == b.constant && a.terms.variables == b.terms.variables &&
         a.terms.coefficients == b.terms.coefficients;
}

std::vector<bool> find_used_terms(const LinearProblem& problem) {
  std::vector<bool> is_used(problem.nonlinear_terms.size());
  const auto mark_terms = [&](const AffineExpression& expression) {
    for (const std::size_t variable : expression.terms.variables) {
      if (variable >= problem.first_term_variable()) {
        is_used[variable - problem.first_term_variable()] = true;
      }
    }
  };
  if (is_used.empty()) return is_used;
  mark_terms(problem.objective);
  for (const LinearConstraint& constraint : problem.constraints) mark_terms(constraint.expression);
  for (std::size_t t = is_used.size(); t-- > 0;) {
    if (!is_used[t]) continue;
    mark_terms(problem.nonlinear_terms[t].left);
    mark_terms(problem.nonlinear_terms[t].right);
  }
  return is_used;
}

ValueRange bound_affine_expression(const AffineExpression& expression, const Box& box) {
  ValueRange sum{expression.constant, expression.constant};
  for (std::size_t i = 0; i < expression.term_count(); ++i) {
    const double coefficient = expression.terms.coefficients[i];
    sum = bound_operation(Operation::add, sum,
                          bound_operation(Operation::multiply, {coefficient, coefficient},
                                          get_range(box, expression.terms.variables[i])));
  }
  return sum;
}

LinearProblem to_linear_problem(const Model& model, const OptimizationProblem& problem) {
  return convert_problem(model, problem, false);
}

LinearProblem lift_problem(const Model& model, const OptimizationProblem& problem) {
  return convert_problem(model, problem, true);
}

}  // namespace difftree::detail
