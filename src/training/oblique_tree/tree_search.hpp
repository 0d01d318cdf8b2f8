#pragma once

#include "training/oblique_tree/tree_grower.hpp"

namespace difftree::detail::crisp {

/// The evaluated tree of least risk found within about `budget` (see Evaluator::work). `starts`
/// compete with newly grown trees.
Node search_tree(const ColumnMajorDataset& dataset, TreeSizeLimit limit, std::vector<Node> starts,
                 double budget, std::uint64_t seed, Monitor& monitor);

}  // namespace difftree::detail::crisp
