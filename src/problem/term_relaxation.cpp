#include "problem/term_relaxation.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "problem/term_cuts.hpp"

namespace difftree::detail {
namespace {

// An error below this fraction of a term's magnitude is within the LP's tolerance.
constexpr double kTermErrorTolerance = 1e-11;
// A split is at least this fraction of the range away from either end.
constexpr double kMinSplitFraction = 0.25;
// Ends the refinement near 0, where round-off does not.
constexpr double kMinRelativeSplitWidth = 1e-40;

bool intersect_variable_range(Box& box, std::size_t variable, ValueRange range) {
  range = range.intersect(get_range(box, variable));
  box.lo[variable] = range.lo;
  box.hi[variable] = range.hi;
  return !range.is_empty();
}

ValueRange bound_auxiliary_term(const AuxiliaryVariable& term, const Box& box) {
  return bound_operation(
      term.operation, get_range(box, term.left),
      term.is_bilinear() ? get_range(box, term.right) : ValueRange{term.constant, term.constant});
}

}  // namespace

// Until renumber_variables, expressions number the features, the outputs, then the auxiliary
// variables; `left`, `right` and the box always omit the outputs.
TermRelaxation::TermRelaxation(const LinearProblem& problem)
    : feature_count_(problem.input_count()), problem_(problem) {
  problem_.nonlinear_terms.clear();
  const std::vector<bool> is_used = find_used_terms(problem);
  std::vector<AffineExpression> terms;
  for (std::size_t t = 0; t < is_used.size(); ++t) {
    terms.push_back(is_used[t] ? add_term(problem.nonlinear_terms[t], terms) : AffineExpression());
  }
  problem_.objective = substitute_terms(problem.objective, terms);
  for (LinearConstraint& constraint : problem_.constraints) {
    constraint.expression = substitute_terms(constraint.expression, terms);
    const double constant = std::exchange(constraint.expression.constant, 0.0);
    constraint.lo -= constant;
    constraint.hi -= constant;
  }
  renumber_variables();
}

std::size_t TermRelaxation::add_variable(AuxiliaryVariable variable) {
  variables_.push_back(std::move(variable));
  problem_.space.box.lo.push_back(-kInfinity);
  problem_.space.box.hi.push_back(kInfinity);
  return feature_count_ + variables_.size() - 1;
}

std::size_t TermRelaxation::add_operand(AffineExpression expression,
                                        const std::string& description) {
  expression.combine_terms();
  if (expression.terms.coefficients == Vector{1.0} && expression.constant == 0) {
    const std::size_t variable = expression.terms.variables[0];
    if (variable < feature_count_) return variable;
    if (variable >= feature_count_ + problem_.output_count) return variable - problem_.output_count;
  }
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    if (variables_[i].is_operand() && is_same_expression(variables_[i].definition, expression)) {
      return feature_count_ + i;
    }
  }
  return add_variable({.definition = std::move(expression), .description = description});
}

// max(a, b) becomes b + max(a - b, 0), whose only split is at a == b.
AffineExpression TermRelaxation::add_term(const NonlinearTerm& term,
                                          std::span<const AffineExpression> terms) {
  AuxiliaryVariable variable{.operation = term.operation, .description = term.description};
  AffineExpression left = substitute_terms(term.left, terms), result;
  if (term.operation == Operation::maximum) {
    result = substitute_terms(term.right, terms);
    left.add_scaled(-1.0, result);
  }
  variable.left = variable.right = add_operand(std::move(left), term.description);
  if (variable.is_bilinear()) {
    variable.right = add_operand(substitute_terms(term.right, terms), term.description);
  }
  if (term.operation == Operation::power) variable.constant = term.right.constant;
  if (term.operation != Operation::multiply && term.operation != Operation::maximum) {
    intersect_variable_range(problem_.space.box, variable.right, term.operand_range);
  }
  result.add_term(add_variable(std::move(variable)) + problem_.output_count, 1.0);
  return result;
}

AffineExpression TermRelaxation::substitute_terms(const AffineExpression& expression,
                                                  std::span<const AffineExpression> terms) const {
  const std::size_t first_term = feature_count_ + problem_.output_count;
  AffineExpression result{{}, expression.constant};
  for (std::size_t i = 0; i < expression.term_count(); ++i) {
    const std::size_t variable = expression.terms.variables[i];
    if (variable < first_term) {
      result.add_term(variable, expression.terms.coefficients[i]);
    } else {
      result.add_scaled(expression.terms.coefficients[i], terms[variable - first_term]);
    }
  }
  return result;
}

void TermRelaxation::renumber_variables() {
  const auto renumber = [&](AffineExpression& expression) {
    for (std::size_t& variable : expression.terms.variables) {
      if (variable < feature_count_) continue;
      const bool is_output = variable < feature_count_ + problem_.output_count;
      variable = is_output ? variable + variables_.size() : variable - problem_.output_count;
    }
    expression.combine_terms();
  };
  renumber(problem_.objective);
  for (LinearConstraint& constraint : problem_.constraints) renumber(constraint.expression);
  for (AuxiliaryVariable& variable : variables_) renumber(variable.definition);
}

bool TermRelaxation::is_curved() const {
  return std::ranges::any_of(variables_, [](const AuxiliaryVariable& variable) {
    return !variable.is_operand() && !variable.has_kink();
  });
}

std::optional<Box> TermRelaxation::make_box(const Box& features, const Box& outputs) const {
  Box box = problem_.space.box;
  for (std::size_t j = 0; j < feature_count_; ++j) {
    if (!intersect_variable_range(box, j, get_range(features, j))) return std::nullopt;
  }
  const std::size_t variable_count = box.lo.size();
  box.lo.insert(box.lo.end(), outputs.lo.begin(), outputs.lo.end());
  box.hi.insert(box.hi.end(), outputs.hi.begin(), outputs.hi.end());
  for (std::size_t j = feature_count_; j < variable_count; ++j) {
    const AuxiliaryVariable& variable = variables_[j - feature_count_];
    const ValueRange range = variable.is_operand()
                                 ? bound_affine_expression(variable.definition, box)
                                 : bound_auxiliary_term(variable, box);
    if (!intersect_variable_range(box, j, range)) return std::nullopt;
    require(get_range(box, j).is_finite(), "{} overflows within these bounds",
            variable.description);
  }
  box.lo.resize(variable_count);
  box.hi.resize(variable_count);
  return box;
}

bool TermRelaxation::propagate_ranges(Box& box) const {
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    if (variables_[i].is_operand()) continue;
    const ValueRange range = bound_auxiliary_term(variables_[i], box);
    if (!intersect_variable_range(box, feature_count_ + i, range)) return false;
  }
  return true;
}

void TermRelaxation::append_cuts(const Box& box, std::vector<TermCut>& cuts) const {
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    if (!variables_[i].is_operand()) append_term_cuts(variables_[i], feature_count_ + i, box, cuts);
  }
}

void TermRelaxation::append_tangents(const Box& box, VectorView point,
                                     std::vector<TermCut>& cuts) const {
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    const AuxiliaryVariable& term = variables_[i];
    if (term.is_operand() || term.is_bilinear() || term.has_kink()) continue;
    const double operand = point[term.left];
    if (!(box.lo[term.left] < operand && operand < box.hi[term.left])) continue;
    if (const auto cut = make_tangent_cut(term, feature_count_ + i, box, operand))
      cuts.push_back(*cut);
  }
}

void TermRelaxation::append_violated_tangents(const Box& box, VectorView point,
                                              std::vector<TermCut>& cuts) const {
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    const AuxiliaryVariable& term = variables_[i];
    if (term.is_operand() || term.is_bilinear()) continue;
    const std::size_t variable = feature_count_ + i;
    const std::optional<TermCut> cut = make_tangent_cut(term, variable, box, point[term.left]);
    if (!cut) continue;
    const double activity = point[variable] + cut->coefficients[1] * point[term.left];
    const double tolerance = kTermErrorTolerance * get_range(box, variable).magnitude();
    if (activity < cut->lo - tolerance || activity > cut->hi + tolerance) cuts.push_back(*cut);
  }
}

std::optional<TermSplit> TermRelaxation::select_split(const Box& box, const Box& root_box,
                                                      VectorView point, VectorView weights) const {
  const auto compute_relative_width = [&](std::size_t j) {
    const ValueRange range = get_range(box, j);
    const bool is_splittable = range.width() > 1e3 * kEpsilon * range.magnitude();
    return is_splittable ? range.width() / get_range(root_box, j).width() : 0.0;
  };
  std::optional<TermSplit> best;
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    const AuxiliaryVariable& term = variables_[i];
    if (term.is_operand()) continue;
    const std::size_t result = feature_count_ + i;
    const double error = std::abs(point[result] - evaluate_term(term, point));
    if (error <= kTermErrorTolerance * get_range(box, result).magnitude()) continue;
    const std::pair score{std::abs(weights[result]) * error,
                          error / get_range(box, result).width()};
    if (best && score <= best->score) continue;
    // A quotient is relaxed as the product of its result and its divisor.
    const std::size_t factor = term.operation == Operation::divide ? result : term.left;
    const std::size_t variable =
        compute_relative_width(factor) > compute_relative_width(term.right) ? factor : term.right;
    if (compute_relative_width(variable) < kMinRelativeSplitWidth) continue;
    const ValueRange range = get_range(box, variable);
    const double margin = kMinSplitFraction * range.width();
    if (term.has_kink() && !(range.lo < 0 && range.hi > 0)) continue;
    best = {
        variable,
        term.has_kink() ? 0.0 : std::clamp(point[variable], range.lo + margin, range.hi - margin),
        score};
  }
  return best;
}

std::pair<double, double> TermRelaxation::get_operands(const AuxiliaryVariable& term,
                                                       VectorView point) const {
  const Box& box = problem_.space.box;
  const auto get_clamped = [&](std::size_t j) {
    return std::min(std::max(point[j], box.lo[j]), box.hi[j]);
  };
  return {get_clamped(term.left), term.is_bilinear() ? get_clamped(term.right) : term.constant};
}

double TermRelaxation::evaluate_term(const AuxiliaryVariable& term, VectorView point) const {
  const auto [left, right] = get_operands(term, point);
  return apply_operation(term.operation, left, right);
}

PartialDerivatives TermRelaxation::differentiate_term(const AuxiliaryVariable& term,
                                                      VectorView point) const {
  const auto [left, right] = get_operands(term, point);
  // A root has an infinite slope at 0.
  const bool is_singular = term.operation == Operation::power && left == 0 && right < 1;
  const PartialDerivatives partials =
      differentiate_operation(term.operation, is_singular ? kEpsilon : left, right);
  return {partials.left, term.is_bilinear() ? partials.right : 0.0};
}

}  // namespace difftree::detail
