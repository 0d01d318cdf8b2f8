#pragma once

// Subsets of the runs, which bound the cost of a model however long the table is.

#include <cstddef>
#include <vector>

#include "sequential_design/design_problem.hpp"

namespace difftree::detail {

using RunIndices = std::vector<std::size_t>;

/// The `count` runs nearest to run `center`, that run first.
RunIndices select_nearest_runs(const DesignProblem& problem, std::size_t center, std::size_t count);

/// At most `count` runs, starting with priority[0]. Every other one is the next of `priority`, and
/// the rest are each the farthest from those before it.
RunIndices select_representative_runs(const DesignProblem& problem, const RunIndices& priority,
                                      std::size_t count);

}  // namespace difftree::detail
