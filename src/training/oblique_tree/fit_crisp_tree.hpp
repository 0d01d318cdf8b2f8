#pragma once

// Fitting a crisp oblique tree with affine leaves by least squares.

#include "base/monitor.hpp"
#include "difftree/model_parts.hpp"
#include "training/data/standardization.hpp"
#include "training/oblique_tree/options.hpp"

namespace difftree::detail {

/// The tree in the units of `rows` (see unscale), with `leaf_rows` and no covariances. It has fewer
/// leaves than allowed where the rows do not support more. Any prefix of `rows` must be a fair
/// sample. Only the splits of `initial_tree` are read, and it may be null.
AffineTree fit_crisp_tree(const ScaledRows& rows, const CrispTreeOptions& options, Monitor& monitor,
                          const AffineTree* initial_tree = nullptr,
                          SplitUpdate update = SplitUpdate::search);

/// Refits `tree` to `rows`, which usually extend those that it was fitted to.
inline AffineTree polish_crisp_tree(const AffineTree& tree, const ScaledRows& rows,
                                    const CrispTreeOptions& options, Monitor& monitor) {
  return fit_crisp_tree(rows, options, monitor, &tree, SplitUpdate::polish);
}

}  // namespace difftree::detail
