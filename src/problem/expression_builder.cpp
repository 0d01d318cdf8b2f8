#include "problem/expression_builder.hpp"

#include <utility>

namespace difftree::detail {

Expression make_constant_expression(double value) { return {{{.value = value}}}; }

Expression make_output_expression(std::size_t output) {
  return {{{.operation = Operation::output, .index = output}}};
}

Expression combine_expressions(Operation operation, Expression left, const Expression& right) {
  left.nodes.insert(left.nodes.end(), right.nodes.begin(), right.nodes.end());
  left.nodes.push_back({.operation = operation});
  return left;
}

Expression transform_expression(Expression expression, double factor, double offset) {
  expression = combine_expressions(Operation::multiply, std::move(expression),
                                   make_constant_expression(factor));
  return combine_expressions(Operation::add, std::move(expression),
                             make_constant_expression(offset));
}

Expression add_feature_terms(Expression expression, const AffineExpression& addend) {
  for (std::size_t i = 0; i < addend.term_count(); ++i) {
    const Expression term{{{.value = addend.terms.coefficients[i]},
                           {.operation = Operation::input, .index = addend.terms.variables[i]},
                           {.operation = Operation::multiply}}};
    expression = combine_expressions(Operation::add, std::move(expression), term);
  }
  return combine_expressions(Operation::add, std::move(expression),
                             make_constant_expression(addend.constant));
}

}  // namespace difftree::detail
