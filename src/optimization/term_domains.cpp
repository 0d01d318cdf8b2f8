#include "optimization/term_domains.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/text.hpp"

namespace difftree::detail {
namespace {

// Only the sign of an operand's extreme matters, so its search stops early.
constexpr double kOperandRelativeGap = 0.25;
// A root accepts an operand whose proven bound is negative by this fraction, the gap of a search.
constexpr double kRootOperandTolerance = 1e-5;
constexpr std::size_t kMaxSignCases = 64;

enum class OperandDomain { real, non_negative, positive, non_zero };

OperandDomain get_operand_domain(const NonlinearTerm& term) {
  if (term.operation == Operation::divide) return OperandDomain::non_zero;
  if (term.operation == Operation::log) return OperandDomain::positive;
  if (term.operation != Operation::power) return OperandDomain::real;
  const double exponent = term.right.constant;
  if (exponent == std::floor(exponent)) {
    return exponent < 0 ? OperandDomain::non_zero : OperandDomain::real;
  }
  return exponent < 0 ? OperandDomain::positive : OperandDomain::non_negative;
}

const AffineExpression& get_restricted_operand(const NonlinearTerm& term) {
  return term.operation == Operation::divide ? term.right : term.left;
}

bool is_within_domain(ValueRange range, OperandDomain domain) {
  return domain == OperandDomain::real || range.lo > 0 ||
         (domain == OperandDomain::non_negative && range.lo == 0) ||
         (domain == OperandDomain::non_zero && range.hi < 0);
}

class TermDomainProver {
 public:
  explicit TermDomainProver(const std::function<Optimum(LinearProblem)>& search)
      : search_(search) {}

  DefinedProblems prove(LinearProblem problem) && {
    std::vector<bool> is_proven(problem.nonlinear_terms.size());
    prove_remaining_terms(std::move(problem), std::move(is_proven));
    return std::move(result_);
  }

 private:
  // Marks the terms that interval arithmetic proves defined, with the outputs bounded only by
  // the constraints on one of them alone.
  static void prove_by_intervals(LinearProblem& problem, std::vector<bool>& is_proven) {
    Box box = problem.space.box;
    box.lo.resize(problem.variable_count(), -kInfinity);
    box.hi.resize(problem.variable_count(), kInfinity);
    for (const auto& [expression, lo, hi, text] : problem.constraints) {
      const LinearTerms& terms = expression.terms;
      if (terms.variables.size() != 1 || terms.variables[0] >= problem.first_term_variable())
        continue;
      const std::size_t j = terms.variables[0];
      const ValueRange range = bound_operation(Operation::divide, {lo, hi},
                                               {terms.coefficients[0], terms.coefficients[0]})
                                   .intersect(get_range(box, j));
      box.lo[j] = range.lo;
      box.hi[j] = range.hi;
    }
    for (std::size_t t = 0; t < is_proven.size(); ++t) {
      NonlinearTerm& term = problem.nonlinear_terms[t];
      if (!are_terms_proven(problem, term.left, is_proven) ||
          !are_terms_proven(problem, term.right, is_proven)) {
        continue;
      }
      ValueRange left = bound_affine_expression(term.left, box);
      ValueRange right = bound_affine_expression(term.right, box);
      ValueRange& operand = term.operation == Operation::divide ? right : left;
      operand = operand.intersect(term.operand_range);
      if (!is_within_domain(operand, get_operand_domain(term))) continue;
      is_proven[t] = true;
      if (get_operand_domain(term) != OperandDomain::real) term.operand_range = operand;
      const ValueRange range = bound_operation(term.operation, left, right);
      box.lo[problem.first_term_variable() + t] = range.lo;
      box.hi[problem.first_term_variable() + t] = range.hi;
    }
  }

  static bool are_terms_proven(const LinearProblem& problem, const AffineExpression& expression,
                               const std::vector<bool>& is_proven) {
    return std::ranges::all_of(expression.terms.variables, [&](std::size_t variable) {
      return variable < problem.first_term_variable() ||
             is_proven[variable - problem.first_term_variable()];
    });
  }

  // A proven bound on the operand of a term, under the constraints whose terms are all defined. It
  // is infinite, on the side that admits no operand, if those are infeasible.
  double bound_operand(LinearProblem problem, const std::vector<bool>& is_proven, std::size_t t,
                       ObjectiveSense sense) {
    std::erase_if(problem.constraints, [&](const LinearConstraint& constraint) {
      return !are_terms_proven(problem, constraint.expression, is_proven);
    });
    problem.objective = get_restricted_operand(problem.nonlinear_terms[t]);
    problem.maximize = sense == ObjectiveSense::maximize;
    problem.relative_gap = kOperandRelativeGap;
    const Optimum optimum = search_(std::move(problem));
    result_.timed_out = result_.timed_out || optimum.status == OptimizeStatus::time_limit;
    return optimum.bound;
  }

  // The operand's bound nearest to 0, among the points where it has the given sign or is 0.
  double bound_signed_operand(LinearProblem problem, const std::vector<bool>& is_proven,
                              std::size_t t, double sign) {
    restrict_operand(problem, t, sign > 0 ? ValueRange{0, kInfinity} : ValueRange{-kInfinity, 0});
    return bound_operand(std::move(problem), is_proven, t,
                         sign > 0 ? ObjectiveSense::minimize : ObjectiveSense::maximize);
  }

  static void restrict_operand(LinearProblem& problem, std::size_t t, ValueRange range) {
    AffineExpression operand = get_restricted_operand(problem.nonlinear_terms[t]);
    const double constant = std::exchange(operand.constant, 0.0);
    problem.constraints.push_back(
        {std::move(operand), range.lo - constant, range.hi - constant, ""});
  }

  [[noreturn]] static void throw_undefined_term(const NonlinearTerm& term) {
    const OperandDomain domain = get_operand_domain(term);
    throw_invalid_input(
        "{} is undefined at some points within the bounds and constraints, because its {} can be "
        "{}; add a constraint that excludes them",
        term.description, domain == OperandDomain::non_zero ? "divisor" : "argument",
        domain == OperandDomain::non_zero   ? "0"
        : domain == OperandDomain::positive ? "0 or negative"
                                            : "negative");
  }

  void prove_remaining_terms(LinearProblem problem, std::vector<bool> is_proven) {
    prove_by_intervals(problem, is_proven);
    const auto t = static_cast<std::size_t>(std::find(is_proven.begin(), is_proven.end(), false) -
                                            is_proven.begin());
    if (t == is_proven.size()) return result_.cases.push_back(std::move(problem));
    NonlinearTerm& term = problem.nonlinear_terms[t];
    const OperandDomain domain = get_operand_domain(term);
    ValueRange range{bound_operand(problem, is_proven, t, ObjectiveSense::minimize)};
    if (range.lo == kInfinity || result_.timed_out) return;
    if (range.lo <= 0) range.hi = bound_operand(problem, is_proven, t, ObjectiveSense::maximize);
    if (range.is_empty() || result_.timed_out) return;
    if (domain == OperandDomain::non_negative) {
      if (range.lo < -kRootOperandTolerance * range.magnitude()) throw_undefined_term(term);
      range = {std::max(range.lo, 0.0), std::max(range.hi, 0.0)};
    } else if (!is_within_domain(range, domain)) {
      if (domain == OperandDomain::positive) throw_undefined_term(term);
      return prove_each_sign(problem, is_proven, t, range);
    }
    term.operand_range = range;
    prove_remaining_terms(std::move(problem), std::move(is_proven));
  }

  // An integer, a jump or a constraint can let a divisor change sign without reaching 0.
  void prove_each_sign(const LinearProblem& problem, const std::vector<bool>& is_proven,
                       std::size_t t, ValueRange range) {
    const NonlinearTerm& term = problem.nonlinear_terms[t];
    const std::array parts{ValueRange{range.lo, bound_signed_operand(problem, is_proven, t, -1.0)},
                           ValueRange{bound_signed_operand(problem, is_proven, t, 1.0), range.hi}};
    if (result_.timed_out) return;
    if (parts[0].hi >= 0 || parts[1].lo <= 0) {
      throw_undefined_term(term);
    }
    require(++sign_case_count_ < kMaxSignCases,
            "{}: the divisors have more than {} combinations of signs; constrain their signs",
            term.description, kMaxSignCases);
    for (const ValueRange part : parts) {
      if (part.is_empty()) continue;
      LinearProblem restricted = problem;
      restrict_operand(restricted, t, part);
      restricted.nonlinear_terms[t].operand_range = part;
      prove_remaining_terms(std::move(restricted), is_proven);
    }
  }

  const std::function<Optimum(LinearProblem)>& search_;
  DefinedProblems result_;
  std::size_t sign_case_count_ = 0;
};

}  // namespace

DefinedProblems prove_terms_defined(LinearProblem problem,
                                    const std::function<Optimum(LinearProblem)>& search) {
  return TermDomainProver(search).prove(std::move(problem));
}

}  // namespace difftree::detail
