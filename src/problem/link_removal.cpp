#include "problem/link_removal.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "models/output_link.hpp"
#include "problem/expression_builder.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {
namespace {

// The link of a finite score is finite or saturates within this range.
constexpr double kMaxRawScore = 1e150;

void append_link_nodes(OutputLink link, const ExpressionNode& score,
                       std::vector<ExpressionNode>& nodes) {
  const ExpressionNode one{.value = 1.0};
  if (link == OutputLink::identity) nodes.push_back(score);
  if (link == OutputLink::exponential) nodes.insert(nodes.end(), {score, {Operation::exp}});
  if (link == OutputLink::signed_square) {
    nodes.insert(nodes.end(), {score, score, {Operation::abs}, {Operation::multiply}});
  }
  if (link == OutputLink::logistic) {
    nodes.insert(nodes.end(), {one,
                               one,
                               score,
                               {Operation::negate},
                               {Operation::exp},
                               {Operation::add},
                               {Operation::divide}});
  }
}

void substitute_link(OutputLink link, Expression& expression) {
  for (const ExpressionNode& node : std::exchange(expression.nodes, {})) {
    append_link_nodes(node.operation == Operation::output ? link : OutputLink::identity, node,
                      expression.nodes);
  }
}

// The outermost score, in the direction `sign`, with sign * link(score) <= sign * limit. Bisection
// makes this exact in floating point, which a piecewise-constant model needs.
double find_score_limit(OutputLink link, double limit, double sign) {
  const auto is_within_limit = [&](double score) {
    return sign * apply_link(link, score) <= sign * limit;
  };
  double inside = -sign * kMaxRawScore, outside = sign * kMaxRawScore;
  if (is_within_limit(outside)) return sign * kInfinity;
  if (!is_within_limit(inside)) return -sign * kInfinity;
  while (true) {
    const double middle = inside / 2 + outside / 2;
    if (middle == inside || middle == outside) return inside;
    (is_within_limit(middle) ? inside : outside) = middle;
  }
}

std::optional<std::size_t> find_single_output(const LinearProblem& problem,
                                              const AffineExpression& expression) {
  if (expression.term_count() != 1) return std::nullopt;
  const std::size_t variable = expression.terms.variables[0];
  if (variable < problem.input_count() || variable >= problem.first_term_variable())
    return std::nullopt;
  return variable - problem.input_count();
}

Constraint invert_constraint(OutputLink link, const LinearConstraint& linear, std::size_t output) {
  const double a = linear.expression.terms.coefficients[0];
  Constraint constraint{make_output_expression(output),
                        find_score_limit(link, (a > 0 ? linear.lo : linear.hi) / a, -1.0),
                        find_score_limit(link, (a > 0 ? linear.hi : linear.lo) / a, 1.0)};
  constraint.expression.text = linear.text;
  if (constraint.lo == kInfinity || constraint.hi == -kInfinity) {
    return {transform_expression(std::move(constraint.expression), 0.0, 0.0), 1.0};  // 0 >= 1
  }
  // The limit of an equality may lie between the outputs of two adjacent scores.
  if (constraint.lo > constraint.hi) constraint.lo = constraint.hi;
  return constraint;
}

}  // namespace

double LinkedObjective::to_original(double objective) const {
  return scale * apply_link(link, objective) + offset;
}

RawScoreProblem remove_output_link(const Model& model, const OptimizationProblem& problem) {
  const OutputLink link = model.outputs.link;
  RawScoreProblem raw{problem, std::nullopt};
  if (link == OutputLink::identity) return raw;
  const LinearProblem lifted = lift_problem(model, problem);
  if (const auto output = find_single_output(lifted, lifted.objective)) {
    const double scale = lifted.objective.terms.coefficients[0];
    raw.linked_objective = {link, scale, lifted.objective.constant};
    raw.problem.objective.nodes = make_output_expression(*output).nodes;
    raw.problem.sense =
        lifted.maximize == (scale > 0) ? ObjectiveSense::maximize : ObjectiveSense::minimize;
  } else {
    substitute_link(link, raw.problem.objective);
  }
  for (std::size_t i = 0; i < problem.constraints.size(); ++i) {
    if (const auto output = find_single_output(lifted, lifted.constraints[i].expression)) {
      raw.problem.constraints[i] = invert_constraint(link, lifted.constraints[i], *output);
    } else {
      substitute_link(link, raw.problem.constraints[i].expression);
    }
  }
  return raw;
}

}  // namespace difftree::detail
