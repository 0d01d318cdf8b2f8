// Any text, as an objective or a constraint, gives InvalidInput, or finite coefficients and a range
// that contains the value at a point.

#include <cmath>
#include <cstdint>
#include <cstdlib>

#include "difftree/errors.hpp"
#include "problem/expression_evaluation.hpp"
#include "problem/term_relaxation.hpp"

namespace {

using namespace difftree;

void check_finite(const AffineExpression& expression) {
  if (!std::isfinite(expression.constant)) std::abort();
  for (const double coefficient : expression.terms.coefficients) {
    if (!std::isfinite(coefficient)) std::abort();
  }
}

void check_range(const Expression& expression) {
  const Vector x{0.25, 0.5, 1, 0, 1}, y{-2, 3};
  Vector gradient(x.size() + y.size());
  const double value = detail::differentiate_expression(expression, x, y, gradient);
  const detail::ValueRange range =
      detail::bound_expression(expression, {Vector(5, 0.0), Vector(5, 1.0)}, {{-3, 1}, {1, 4}});
  if (std::isfinite(value) && (value < range.lo || value > range.hi) && !range.is_empty())
    std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  const Model model{.inputs = {.names = {"x", "2 flow [kg/s]", "a-b", "fluid"},
                               .scaling = {Vector(4, 0.0), Vector(4, 1.0)},
                               .box = Box{Vector(4, 0.0), Vector(4, 1.0)},
                               .categoricals = {{3, {std::string("R290"), std::int64_t{-7}}}},
                               .integers = {2}},
                    .outputs = {.names = {"y", "e"}}};
  const std::string text(reinterpret_cast<const char*>(bytes), size);
  for (const OptimizeOptions& options :
       {OptimizeOptions{.maximize = text}, OptimizeOptions{.constraints = {text}}}) {
    try {
      const OptimizationProblem parsed = parse_problem(model, options);
      const auto problem = detail::lift_problem(model, parsed);
      check_finite(problem.objective);
      for (const auto& constraint : problem.constraints) check_finite(constraint.expression);
      for (const auto& term : problem.nonlinear_terms) {
        check_finite(term.left);
        check_finite(term.right);
      }
      check_range(parsed.objective);
      detail::TermRelaxation(problem).make_box(problem.space.box, {{1, 1}, {2, 4}});
    } catch (const InvalidInput&) {
      continue;
    }
  }
  return 0;
}
