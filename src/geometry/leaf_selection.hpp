#pragma once

// Selects a model's crisp tree, and the leaves of it that an export keeps.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/geometry.hpp"
#include "geometry/leaf_cells.hpp"

namespace difftree::detail {

/// The model's crisp tree, or its one soft regression tree under crisp routing. Otherwise throws
/// WrongModelKind, naming `operation`.
AffineTree get_crisp_tree(const Model& model, std::string_view operation);

struct LeafSelection {
  /// From left to right. Without `prune_empty` it has the empty leaves too, with no centre.
  std::vector<LeafCell> kept;
  std::vector<std::int64_t> samples;  ///< For every leaf of the tree; empty without X.
  std::vector<std::string> warnings;  ///< As in LeafPolytopes.
};

/// Applies the pruning options within `space`, which replaces `options.bounds`. Throws InvalidInput
/// if every leaf is pruned.
LeafSelection select_leaves(const Model& model, const AffineTree& tree, const SearchSpace& space,
                            const LeafOptions& options, Monitor& monitor);

}  // namespace difftree::detail
