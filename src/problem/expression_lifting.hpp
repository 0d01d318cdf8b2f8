#pragma once

#include <string_view>

#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// `expression` as an affine expression in the variables of `problem`, whose box and output count
/// must be set. Each new nonlinear operation is appended to `problem.nonlinear_terms`, or is an
/// error unless `allows_nonlinear_terms`. Error messages start with `argument`.
AffineExpression lift_expression(const Expression& expression, std::string_view argument,
                                 bool allows_nonlinear_terms, LinearProblem& problem);

}  // namespace difftree::detail
