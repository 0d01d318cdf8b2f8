#pragma once

// Gaps around the splits of a tree. A solver violates rows and integrality within its tolerances,
// so without a gap on both sides of a jump it returns one leaf's outputs at a point that `predict`
// routes to the other.

#include <optional>
#include <vector>

#include "base/monitor.hpp"
#include "export/formulation/builder.hpp"

namespace difftree::detail {

/// Distances from a split's threshold, in the units of normal . x.
struct SplitGap {
  double left = 0.0;   ///< The left leaves end at threshold - left.
  double right = 0.0;  ///< The right leaves start at threshold + right.
  /// Replaces `left` for a split along one input; see Formulation::Purpose::clearance.
  double clearance = 0.0;
};

/// The gap on each side of a jump across a split with this normal.
double compute_default_gap(VectorView normal, const FormulationBuilder& builder);

/// One gap per split of `tree`, which is the model's crisp tree or a pruned form of it. `margin` is
/// as in FormulationOptions.
std::vector<SplitGap> compute_split_gaps(const Model& model, const AffineTree& tree,
                                         std::optional<double> margin,
                                         const FormulationBuilder& builder, Monitor& monitor);

/// A tree in which each gap is a leaf of its own.
struct GappedTree {
  AffineTree tree;
  std::vector<std::size_t> leaf_indices;  ///< The index in `tree` of each original leaf.
};

GappedTree insert_gap_leaves(const AffineTree& tree, const std::vector<SplitGap>& gaps);

}  // namespace difftree::detail
