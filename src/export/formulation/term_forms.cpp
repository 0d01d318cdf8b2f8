#include "export/formulation/term_forms.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "base/text.hpp"
#include "export/formulation/problem_rows.hpp"
#include "export/formulation/term_inversion.hpp"

namespace difftree::detail {
namespace {

// A function of an integer input takes one binary for each of its values.
constexpr double kMaxEnumeratedValueCount = 100;

// Whether a solver could gain by moving a term above or below its true value.
struct TermIncentive {
  bool upward = false;
  bool downward = false;
};

// Each value of an operand, with an expression that is 1 if it takes that value and else 0.
using OperandCases = std::map<double, AffineExpression>;

AffineExpression subtract_affine(AffineExpression minuend, const AffineExpression& subtrahend) {
  minuend.add_scaled(-1, subtrahend);
  return minuend;
}

class TermFormulator {
 public:
  TermFormulator(const LinearProblem& problem, ProblemRowWriter& writer)
      : problem_(problem),
        writer_(writer),
        ranges_(bound_problem_variables(problem, writer.list_ranges())),
        incentives_(problem.nonlinear_terms.size()),
        definitions_(problem.nonlinear_terms.size()) {
    propagate_incentives();
    for (std::size_t t = 0; t < definitions_.size(); ++t) {
      if (incentives_[t].upward || incentives_[t].downward) definitions_[t] = define_term(t);
    }
  }

  // `expression` in the variables of the writer.
  AffineExpression substitute_terms(const AffineExpression& expression) const {
    AffineExpression result{{}, expression.constant};
    for (std::size_t i = 0; i < expression.term_count(); ++i) {
      const std::size_t variable = expression.terms.variables[i];
      const double factor = expression.terms.coefficients[i];
      if (variable < problem_.first_term_variable()) {
        result.add_term(variable, factor);
      } else {
        result.add_scaled(factor, definitions_[variable - problem_.first_term_variable()]);
      }
    }
    result.combine_terms();
    return result;
  }

 private:
  void add_incentive(const AffineExpression& expression, TermIncentive incentive) {
    for (std::size_t i = 0; i < expression.term_count(); ++i) {
      const std::size_t variable = expression.terms.variables[i];
      if (variable < problem_.first_term_variable()) continue;
      TermIncentive& total = incentives_[variable - problem_.first_term_variable()];
      const bool is_positive = expression.terms.coefficients[i] > 0;
      total.upward = total.upward || (is_positive ? incentive.upward : incentive.downward);
      total.downward = total.downward || (is_positive ? incentive.downward : incentive.upward);
    }
  }

  void propagate_incentives() {
    add_incentive(problem_.objective, {problem_.maximize, !problem_.maximize});
    for (const LinearConstraint& constraint : problem_.constraints) {
      add_incentive(constraint.expression, {constraint.lo > -kInfinity, constraint.hi < kInfinity});
    }
    for (std::size_t t = incentives_.size(); t-- > 0;) {
      const NonlinearTerm& term = problem_.nonlinear_terms[t];
      TermIncentive incentive = incentives_[t];
      if (!incentive.upward && !incentive.downward) continue;
      if (term.operation != Operation::maximum) incentive = {true, true};
      add_incentive(term.left, incentive);
      add_incentive(term.right, incentive);
    }
  }

  ValueRange bound_operand(const AffineExpression& operand) const {
    return bound_affine_terms(operand, ranges_)
        .intersect(writer_.bound_expression(substitute_terms(operand)));
  }

  AffineExpression define_term(std::size_t index) {
    const NonlinearTerm& term = problem_.nonlinear_terms[index];
    const bool needs_binary = incentives_[index].upward;
    switch (term.operation) {
      case Operation::abs:
        return define_maximum(term.left, subtract_affine({}, term.left), needs_binary);
      case Operation::maximum:
        return define_maximum(term.left, term.right, needs_binary);
      case Operation::multiply:
      case Operation::divide:
        if (const auto cases = list_cases(term.right))
          return define_product(term, *cases, term.left);
        if (term.operation == Operation::divide) break;
        if (const auto cases = list_cases(term.left))
          return define_product(term, *cases, term.right);
        break;
      default:
        if (const auto cases = list_cases(term.left)) return define_lookup(term, *cases);
    }
    throw_invalid_input(
        "{} has no exact mixed-integer linear form; use optimize, or write that term in a "
        "modelling layer with a nonlinear solver",
        term.description);
  }

  AffineExpression define_maximum(const AffineExpression& left, const AffineExpression& right,
                                  bool needs_binary) {
    const ValueRange left_range = bound_operand(left), right_range = bound_operand(right);
    if (left_range.lo >= right_range.hi) return substitute_terms(left);
    if (right_range.lo >= left_range.hi) return substitute_terms(right);
    const ValueRange range{std::max(left_range.lo, right_range.lo),
                           std::max(left_range.hi, right_range.hi)};
    AffineExpression maximum = writer_.add_variable(range);
    AffineExpression left_excess = subtract_affine(maximum, substitute_terms(left));
    AffineExpression right_excess = subtract_affine(maximum, substitute_terms(right));
    writer_.add_term_row(left_excess, 0, kInfinity);
    writer_.add_term_row(right_excess, 0, kInfinity);
    if (!needs_binary) return maximum;
    const AffineExpression is_right = writer_.add_binary();
    left_excess.add_scaled(left_range.lo - right_range.hi, is_right);
    right_excess.add_scaled(left_range.hi - right_range.lo, is_right);
    writer_.add_term_row(std::move(left_excess), -kInfinity, 0);
    writer_.add_term_row(std::move(right_excess), -kInfinity, left_range.hi - right_range.lo);
    return maximum;
  }

  static double evaluate_case(const NonlinearTerm& term, double left, double right,
                              double operand) {
    const double value = apply_operation(term.operation, left, right);
    require(std::isfinite(value), "{} is undefined where its operand is {}", term.description,
            operand);
    return value;
  }

  static AffineExpression define_lookup(const NonlinearTerm& term, const OperandCases& cases) {
    AffineExpression sum;
    for (const auto& [value, selector] : cases) {
      sum.add_scaled(evaluate_case(term, value, term.right.constant, value), selector);
    }
    return sum;
  }

  // The other operand, less its minimum, is split into one part per case, of which one is nonzero.
  AffineExpression define_product(const NonlinearTerm& term, const OperandCases& cases,
                                  const AffineExpression& other) {
    AffineExpression product, remainder = substitute_terms(other);
    if (cases.size() == 1) {
      const double value = cases.begin()->first;
      product.add_scaled(evaluate_case(term, 1, value, value), remainder);
      return product;
    }
    const ValueRange range = bound_operand(other);
    for (const auto& [value, selector] : cases) {
      const double factor = evaluate_case(term, 1, value, value);
      AffineExpression part = writer_.add_variable({0, range.width()});
      product.add_scaled(factor, part);
      product.add_scaled(factor * range.lo, selector);
      remainder.add_scaled(-1, part);
      part.add_scaled(-range.width(), selector);
      writer_.add_term_row(std::move(part), -kInfinity, 0);
    }
    writer_.add_term_row(std::move(remainder), range.lo, range.lo);
    return product;
  }

  // Absent unless the operand is constant, or depends on one categorical or integer input.
  std::optional<OperandCases> list_cases(const AffineExpression& operand) {
    const ValueRange range = bound_affine_terms(operand, ranges_);
    if (range.lo == range.hi) return OperandCases{{range.lo, {{}, 1.0}}};
    const std::vector<std::size_t>& variables = operand.terms.variables;
    OperandCases cases;
    for (const auto& [first, count] : problem_.indicator_groups) {
      if (variables.front() < first || variables.back() >= first + count) continue;
      Vector point(first + count);
      for (std::size_t j = first; j < first + count; ++j) {
        point[j] = 1;
        if (ranges_[j].hi >= 1) cases[operand.evaluate(point)].add_term(j, 1);
        point[j] = 0;
      }
      return cases;
    }
    if (variables.size() != 1 || !std::ranges::binary_search(problem_.integers, variables[0]) ||
        ranges_[variables[0]].width() >= kMaxEnumeratedValueCount) {
      return std::nullopt;
    }
    for (const auto& [value, selector] : enumerate_integer(variables[0])) {
      cases[operand.constant + operand.terms.coefficients[0] * value] = selector;
    }
    return cases;
  }

  const OperandCases& enumerate_integer(std::size_t variable) {
    const auto [entry, is_new] = integer_cases_.try_emplace(variable);
    if (!is_new) return entry->second;
    AffineExpression selector_sum, residual{{{variable}, {1.0}}};
    const double first = std::ceil(ranges_[variable].lo);
    for (int offset = 0; first + offset <= ranges_[variable].hi; ++offset) {
      const AffineExpression& selector = entry->second[first + offset] = writer_.add_binary();
      selector_sum.add_scaled(1, selector);
      residual.add_scaled(-offset, selector);
    }
    writer_.add_term_row(std::move(selector_sum), 1, 1);
    writer_.add_term_row(std::move(residual), first, first);
    return entry->second;
  }

  const LinearProblem& problem_;
  ProblemRowWriter& writer_;
  std::vector<ValueRange> ranges_;  // Of the problem's variables.
  std::vector<TermIncentive> incentives_;
  std::vector<AffineExpression> definitions_;  // Of each term, in the variables of the writer.
  std::map<std::size_t, OperandCases> integer_cases_;
};

}  // namespace

void add_problem(LinearProblem problem, Formulation& formulation) {
  ProblemRowWriter writer(formulation);
  invert_constraints(problem, writer.list_ranges());
  const bool is_transformed = invert_objective(problem, writer.list_ranges());
  const TermFormulator terms(problem, writer);
  for (LinearConstraint constraint : problem.constraints) {
    constraint.expression = terms.substitute_terms(constraint.expression);
    writer.add_constraint(constraint);
  }
  writer.set_objective(terms.substitute_terms(problem.objective), problem.maximize);
  formulation.objective.is_transformed = is_transformed;
}

}  // namespace difftree::detail
