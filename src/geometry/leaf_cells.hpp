#pragma once

// The leaves of a crisp tree as cells of a search space. Leaves and splits are identified by index,
// not by id.

#include <span>
#include <vector>

#include "base/monitor.hpp"
#include "difftree/model.hpp"
#include "geometry/polytope.hpp"
#include "models/search_space.hpp"

namespace difftree::detail {

/// The unit of length along each input: its standard deviation, but at most 1,000 widths of the
/// box, so that radii in a narrow box exceed the tolerances.
Vector compute_length_scales(const Scaling& inputs, const Box& box);
/// Half the box's widths: the `scale` for computations with a dimensionless result.
Vector compute_half_widths(const Box& box);

struct PathStep {
  std::size_t split = 0;
  bool left = true;
};

/// The path from the root to any split or leaf. It keeps a reference to the tree.
class TreePaths {
 public:
  explicit TreePaths(const AffineTree& tree);
  std::vector<PathStep> get_path(AffineTree::Link link) const;
  std::vector<PathStep> get_leaf_path(std::size_t leaf) const {
    return get_path(AffineTree::link_to_leaf(leaf));
  }
  /// Pushes the half-spaces on the path to a leaf.
  void push_leaf(std::size_t leaf, Polytope& polytope) const;

 private:
  const AffineTree& tree_;
  std::vector<PathStep> split_parents_;
  std::vector<PathStep> leaf_parents_;
};

struct LeafCell {
  std::size_t leaf = 0;
  Vector centre;        ///< Of the largest ball. It lies in the box and routes to the leaf.
  double radius = 0.0;  ///< In units of `scale`, capped at 1.
  bool flat = false;    ///< It has no interior, like the leaf x <= 0 in the box [0, 1].
};

/// Every leaf that some point of the space's box and cuts routes to, from left to right. A leaf can
/// be missed only if it is narrower than the round-off in its oblique splits.
std::vector<LeafCell> enumerate_leaf_cells(const AffineTree& tree, const SearchSpace& space,
                                           VectorView scale, Monitor& monitor);

/// A leaf's closed cell: the points of `box` that satisfy `rows`.
struct CellShape {
  Box box;           ///< The space's box, tightened by the axis-aligned splits.
  HalfSpaces rows;   ///< The other splits and the space's cuts, without the redundant ones.
  Box extent;        ///< The cell's bounding box.
  Box output_range;  ///< (m,): the minimum and maximum of each output.
};

/// One for each of `cells`.
std::vector<CellShape> compute_cell_shapes(const AffineTree& tree, const SearchSpace& space,
                                           std::span<const LeafCell> cells, Monitor& monitor);
/// Computes only CellShape::output_range.
std::vector<Box> compute_output_ranges(const AffineTree& tree, const SearchSpace& space,
                                       std::span<const LeafCell> cells, Monitor& monitor);

/// For each split, which of its subtrees contain one of the `kept` leaves.
class ReachableBranches {
 public:
  ReachableBranches(const AffineTree& tree, std::span<const LeafCell> kept);
  bool contains_leaf(AffineTree::Link link) const;
  /// Whether both subtrees contain one.
  bool is_two_sided(std::size_t split) const;
  /// The first leaf or two-sided split at or below `link`, whose subtree must contain a kept leaf.
  AffineTree::Link skip_one_sided_splits(AffineTree::Link link) const;

 private:
  const AffineTree& tree_;
  std::vector<bool> reachable_splits_;
  std::vector<bool> reachable_leaves_;
};

/// The tree of the `kept` leaves (at least one, from left to right), with their ids. A one-sided
/// split is replaced by its non-empty subtree.
AffineTree collapse_tree(const AffineTree& tree, std::span<const LeafCell> kept);

}  // namespace difftree::detail
