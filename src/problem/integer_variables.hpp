#pragma once

// Rounding and branching for the integer variables and indicator groups of a problem. A box or a
// point may have more variables after the features.

#include <optional>
#include <utility>

#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// Rounds the integer variables' ranges inwards, and applies the rule that each indicator group
/// sums to 1. False if no integer point remains.
bool round_integer_bounds(const LinearProblem& problem, Box& box);

/// Moves x to the nearest integer point of `box`, whose bounds must be rounded.
void round_integer_point(const LinearProblem& problem, const Box& box, VectorSpan x);

/// Sets the range of each integer variable to its value in x.
void fix_integer_variables(const LinearProblem& problem, VectorView x, Box& box);

/// Of the integer variables whose range in `box` is at most `max_width` wide, the one that is
/// furthest from an integer at x; nullopt if all are within round-off of one.
std::optional<std::size_t> find_fractional_variable(const LinearProblem& problem, const Box& box,
                                                    VectorView x, double max_width = kInfinity);

/// An integer variable that `box` does not fix, if any.
std::optional<std::size_t> find_unfixed_integer(const LinearProblem& problem, const Box& box);

/// Two boxes that cover the feasible points of `box`, split in `variable`, integer or not, near
/// `value`. The second one is nearer to `value`.
std::pair<Box, Box> split_variable_range(const LinearProblem& problem, const Box& box,
                                         std::size_t variable, double value);

/// Appends the constraint that each indicator group sums to 1.
void add_indicator_constraints(LinearProblem& problem);

}  // namespace difftree::detail
