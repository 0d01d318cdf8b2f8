#pragma once

// The final leaf models, in double precision.

#include "base/monitor.hpp"
#include "training/oblique_tree/column_major_dataset.hpp"
#include "training/oblique_tree/node.hpp"

namespace difftree::detail::crisp {

/// The splits of `root` with leaves fitted to `rows`, and the tie groups as `split_ids`. Each
/// node's slopes have a Gaussian prior about its parent's, with the ridge of highest marginal
/// likelihood, at least `min_ridge`. So along directions that few or collinear rows do not
/// determine, a leaf inherits its parent's slope.
AffineTree fit_leaves(const Node& root, const ScaledRows& rows, const TreeProblem& problem,
                      double min_ridge, Monitor& monitor);

/// (n, m): y minus the tree's values.
Matrix compute_tree_residuals(const AffineTree& tree, const ScaledRows& rows);

}  // namespace difftree::detail::crisp
