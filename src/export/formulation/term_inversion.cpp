#include "export/formulation/term_inversion.hpp"

#include <cmath>
#include <optional>
#include <utility>

#include "export/formulation/problem_rows.hpp"

namespace difftree::detail {
namespace {

// The values v for which factor * v is in `range`.
ValueRange divide_value_range(ValueRange range, double factor) {
  const double first = range.lo / factor, second = range.hi / factor;
  return factor > 0 ? ValueRange{first, second} : ValueRange{second, first};
}

// The term of which `expression` is an affine function, if it has no other variable.
std::optional<NonlinearTerm> find_only_term(const LinearProblem& problem,
                                            const AffineExpression& expression) {
  if (expression.term_count() != 1) return std::nullopt;
  const std::size_t variable = expression.terms.variables[0];
  if (variable < problem.first_term_variable()) return std::nullopt;
  return problem.nonlinear_terms[variable - problem.first_term_variable()];
}

// The values u >= 0 for which u^exponent is in `range`.
ValueRange invert_nonnegative_power(ValueRange range, double exponent) {
  if (range.hi < 0 || (range.hi == 0 && exponent < 0)) return kEmptyRange;
  const double first = std::pow(range.lo > 0 ? range.lo : 0.0, 1 / exponent);
  const double second = std::pow(range.hi, 1 / exponent);
  return exponent > 0 ? ValueRange{first, second} : ValueRange{second, first};
}

class ConstraintInverter {
 public:
  ConstraintInverter(LinearProblem& problem, const std::vector<ValueRange>& column_ranges)
      : problem_(problem), ranges_(bound_problem_variables(problem, column_ranges)) {}

  void invert_all() && {
    for (LinearConstraint& constraint : std::exchange(problem_.constraints, {})) {
      text_ = std::move(constraint.text);
      restrict_expression(std::move(constraint.expression), {constraint.lo, constraint.hi});
    }
  }

 private:
  void restrict_expression(AffineExpression expression, ValueRange range) {
    if (range.is_empty()) {
      problem_.constraints.push_back({{}, 1, kInfinity, text_});
      return;
    }
    expression.combine_terms();
    const double constant = std::exchange(expression.constant, 0.0);
    range = {range.lo - constant, range.hi - constant};
    const std::optional<NonlinearTerm> term = find_only_term(problem_, expression);
    if (term && restrict_term(*term, divide_value_range(range, expression.terms.coefficients[0]))) {
      return;
    }
    problem_.constraints.push_back({std::move(expression), range.lo, range.hi, text_});
  }

  // Each of these returns false, and adds nothing, if the term is not invertible.
  bool restrict_term(const NonlinearTerm& term, ValueRange range) {
    switch (term.operation) {
      case Operation::exp:
        restrict_expression(
            term.left, range.hi <= 0 ? kEmptyRange
                                     : ValueRange{range.lo > 0 ? std::log(range.lo) : -kInfinity,
                                                  std::log(range.hi)});
        return true;
      case Operation::log:
        restrict_expression(term.left, {std::exp(range.lo), std::exp(range.hi)});
        return true;
      case Operation::power:
        return restrict_power(term, range);
      case Operation::divide:
        return restrict_quotient(term, range);
      default:
        return false;
    }
  }

  bool restrict_power(NonlinearTerm term, ValueRange range) {
    const double exponent = term.right.constant;
    const ValueRange base = bound_affine_terms(term.left, ranges_);
    const bool is_odd = std::abs(std::fmod(exponent, 2)) == 1;
    if (exponent < 0 && base.contains(0)) return false;
    if (exponent != std::floor(exponent) || base.lo >= 0) {
      restrict_expression(term.left, invert_nonnegative_power(range, exponent));
    } else if (base.hi <= 0) {
      term.left.scale(-1);
      restrict_expression(term.left, invert_nonnegative_power(
                                         divide_value_range(range, is_odd ? -1 : 1), exponent));
    } else if (is_odd) {
      const auto compute_root = [&](double value) {
        return std::copysign(std::pow(std::abs(value), 1 / exponent), value);
      };
      restrict_expression(term.left, {compute_root(range.lo), compute_root(range.hi)});
    } else {
      ValueRange magnitude = invert_nonnegative_power(range, exponent);
      if (magnitude.lo == 0) magnitude.lo = -kInfinity;
      const std::size_t variable = problem_.variable_count();
      problem_.nonlinear_terms.push_back({Operation::abs, term.left, {}, {}, term.description});
      ranges_.push_back({0, base.magnitude()});
      restrict_expression({{{variable}, {1.0}}}, magnitude);
    }
    return true;
  }

  bool restrict_quotient(const NonlinearTerm& term, ValueRange range) {
    const ValueRange divisor = bound_affine_terms(term.right, ranges_);
    if (divisor.contains(0)) return false;
    const auto restrict_difference = [&](double quotient, ValueRange difference_range) {
      AffineExpression difference = term.left;
      difference.add_scaled(-quotient, term.right);
      difference.scale(divisor.lo > 0 ? 1 : -1);
      restrict_expression(std::move(difference), difference_range);
    };
    if (range.lo == range.hi) {
      restrict_difference(range.lo, {0, 0});
      return true;
    }
    if (range.lo > -kInfinity) restrict_difference(range.lo, {0, kInfinity});
    if (range.hi < kInfinity) restrict_difference(range.hi, {-kInfinity, 0});
    return true;
  }

  LinearProblem& problem_;
  std::vector<ValueRange> ranges_;
  std::string text_;
};

// +1 if the term increases with its left operand on `base`, -1 if it decreases, and otherwise 0.
int get_term_monotonicity(const NonlinearTerm& term, ValueRange base) {
  if (term.operation == Operation::exp) return 1;
  if (term.operation == Operation::log) return base.lo > 0 ? 1 : 0;
  if (term.operation != Operation::power) return 0;
  const double exponent = term.right.constant;
  if (exponent < 0) return base.lo > 0 ? -1 : 0;
  return base.lo >= 0 || std::fmod(exponent, 2) == 1 ? 1 : 0;
}

}  // namespace

std::vector<ValueRange> bound_problem_variables(const LinearProblem& problem,
                                                std::vector<ValueRange> column_ranges) {
  std::vector<ValueRange> ranges = std::move(column_ranges);
  for (const auto& [expression, lo, hi, text] : problem.constraints) {
    if (expression.term_count() != 1 || expression.terms.variables[0] >= ranges.size()) continue;
    ValueRange& range = ranges[expression.terms.variables[0]];
    const ValueRange tightened =
        range.intersect(divide_value_range({lo, hi}, expression.terms.coefficients[0]));
    if (!tightened.is_empty()) range = tightened;
  }
  for (const NonlinearTerm& term : problem.nonlinear_terms) {
    ranges.push_back(bound_operation(term.operation, bound_affine_terms(term.left, ranges),
                                     bound_affine_terms(term.right, ranges)));
  }
  return ranges;
}

void invert_constraints(LinearProblem& problem, const std::vector<ValueRange>& column_ranges) {
  ConstraintInverter(problem, column_ranges).invert_all();
}

bool invert_objective(LinearProblem& problem, const std::vector<ValueRange>& column_ranges) {
  const std::vector<ValueRange> ranges = bound_problem_variables(problem, column_ranges);
  bool is_changed = false;
  while (const std::optional<NonlinearTerm> term = find_only_term(problem, problem.objective)) {
    const int direction = get_term_monotonicity(*term, bound_affine_terms(term->left, ranges));
    if (direction == 0) break;
    const double sign = problem.objective.terms.coefficients[0] > 0 ? direction : -direction;
    problem.objective = term->left;
    problem.objective.scale(sign);
    is_changed = true;
  }
  return is_changed;
}

}  // namespace difftree::detail
