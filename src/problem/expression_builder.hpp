#pragma once

// Composes expressions. A result keeps the text of its first operand.

#include "difftree/affine_expression.hpp"
#include "difftree/problem.hpp"

namespace difftree::detail {

Expression make_constant_expression(double value);
Expression make_output_expression(std::size_t output);

/// `operation` must have two operands.
Expression combine_expressions(Operation operation, Expression left, const Expression& right);

/// factor * expression + offset
Expression transform_expression(Expression expression, double factor, double offset);

/// expression + addend, whose variables are features.
Expression add_feature_terms(Expression expression, const AffineExpression& addend);

}  // namespace difftree::detail
