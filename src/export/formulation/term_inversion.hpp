#pragma once

// Removes monotone functions and quotients from the outside of constraints and objectives, which
// changes neither the feasible set nor the optimal points.

#include <vector>

#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// `column_ranges` has the range of each feature and output. Returns those and the range of each
/// nonlinear term, at the points that satisfy the problem's constraints on single variables.
std::vector<ValueRange> bound_problem_variables(const LinearProblem& problem,
                                                std::vector<ValueRange> column_ranges);

/// Rewrites each constraint that consists of one invertible term, in terms of its operands.
void invert_constraints(LinearProblem& problem, const std::vector<ValueRange>& column_ranges);

/// Replaces an objective that is a monotone function by its operand. Returns whether it did.
bool invert_objective(LinearProblem& problem, const std::vector<ValueRange>& column_ranges);

}  // namespace difftree::detail
