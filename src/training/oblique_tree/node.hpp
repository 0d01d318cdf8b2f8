#pragma once

// The mutable tree of the search, in standardised units.

#include <vector>

#include "difftree/matrix.hpp"
#include "difftree/model_parts.hpp"

namespace difftree::detail::crisp {

struct Node {
  std::vector<Node> children;    ///< None, or left and right.
  Vector plane;                  ///< (1 + q,): a row goes right iff plane . [1, x] > 0.
  std::size_t tie_group = 0;     ///< In a tied tree, the level whose hyperplane the split uses.
  bool is_axis_aligned = false;  ///< The normal is an input's axis, and only the offset may move.

  // Evaluator::evaluate_tree sets the rest, for the node's rows under crisp routing.
  std::vector<float> center;  ///< (f,)
  std::vector<float> model;   ///< (m, 1 + f), about `center`: the node's fit as a single leaf.
  double weight = 0.0;
  double row_count = 0.0;   ///< The effective count, given the weights.
  double leaf_error = 0.0;  ///< The summed squared error as a single leaf.
  double error = 0.0;       ///< The summed squared error of the subtree.
  double risk = 0.0;        ///< An estimate of `error` on held-out rows.

  bool is_leaf() const { return children.empty(); }
  std::size_t leaf_count() const {
    return is_leaf() ? 1 : children[0].leaf_count() + children[1].leaf_count();
  }
  /// Turns a leaf into a split with two leaves.
  void split(Vector split_plane);
  /// The child that `point`, which is [1, x], goes to.
  std::size_t select_side(VectorView point) const;
  /// (1 + f,), offset first: one output of `model`, about the origin.
  Vector get_affine_form(std::size_t output) const;
};

/// Calls visit(split) in depth-first order. NodeType is Node or const Node.
template <class NodeType, class Visitor>
void visit_splits(NodeType& node, const Visitor& visit) {
  if (node.is_leaf()) return;
  visit(node);
  for (NodeType& child : node.children) visit_splits(child, visit);
}

/// The splits of `tree` down to `max_depth`, with its `split_ids` as tie groups.
Node copy_tree_splits(const AffineTree& tree, std::size_t max_depth);

}  // namespace difftree::detail::crisp
