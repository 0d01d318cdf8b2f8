#pragma once

#include "base/monitor.hpp"
#include "sequential_design/design_problem.hpp"

namespace difftree::detail {

/// Appends up to `count` points that reduce a surrogate's error most to `planned`, which holds the
/// points of the finished runs and then the pending ones. Requires a successful run.
void plan_refinement_runs(const DesignProblem& problem, std::size_t count, Points& planned,
                          Random& random, Monitor& monitor);

}  // namespace difftree::detail
