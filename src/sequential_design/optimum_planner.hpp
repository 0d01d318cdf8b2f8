#pragma once

#include "base/monitor.hpp"
#include "sequential_design/design_problem.hpp"

namespace difftree::detail {

/// Appends up to `count` points that search for the optimum to `planned`, which holds the points of
/// the finished runs and then the pending ones. Requires an objective and a successful run.
void plan_optimization_runs(const DesignProblem& problem, std::size_t count, Points& planned,
                            Random& random, Monitor& monitor);

}  // namespace difftree::detail
