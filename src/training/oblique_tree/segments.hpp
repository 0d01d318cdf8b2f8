#pragma once

#include "training/oblique_tree/evaluator.hpp"

namespace difftree::detail::crisp {

/// For one input: the optimal partition into at most `max_leaves` intervals, by dynamic programming
/// over a grid of breakpoints, as a balanced tree that is not yet evaluated.
Node find_optimal_segments(const ColumnMajorDataset& dataset, std::size_t max_leaves,
                           Monitor& monitor);

}  // namespace difftree::detail::crisp
