#pragma once

// Exact mixed-integer rows for the nonlinear terms that have them.

#include "difftree/formulation.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// Adds the objective and constraints of `problem` to the formulation of its model. Throws
/// InvalidInput, naming the term, if one is neither piecewise linear nor invertible.
void add_problem(LinearProblem problem, Formulation& formulation);

}  // namespace difftree::detail
