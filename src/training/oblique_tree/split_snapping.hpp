#pragma once

// Replacing splits by simpler ones that fit the rows equally well.

#include "training/oblique_tree/tree_grower.hpp"

namespace difftree::detail::crisp {

/// Tries three replacements at each split from the root down, and keeps those that do not raise the
/// risk: by a child's subtree, which removes splits that fit noise; by an axis-aligned split; and
/// by the intersection of the leaf models on its two sides, which locates a kink exactly.
void snap_splits(Node& root, const ColumnMajorDataset& dataset, TreeGrower& grower);

/// Moves each level of an evaluated tied tree to the intersection of its leaf models, where that
/// lowers the risk. Returns whether the gain is large enough to repeat the step.
bool snap_tied_splits(Node& root, const ColumnMajorDataset& dataset, Evaluator& evaluator);

}  // namespace difftree::detail::crisp
