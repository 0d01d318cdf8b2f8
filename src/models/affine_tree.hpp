#pragma once

// Evaluating an AffineTree at one point, and building one.

#include <vector>

#include "base/vectors.hpp"
#include "difftree/model_parts.hpp"

namespace difftree::detail {

/// The one definition of crisp routing.
inline bool is_routed_left(const AffineTree& tree, std::size_t split, VectorView x) {
  return dot(tree.normals.row(split), x) <= tree.thresholds[split];
}

/// The position (not the id) of the leaf that holds x.
inline std::size_t route(const AffineTree& tree, VectorView x) {
  AffineTree::Link link = tree.root();
  while (!AffineTree::is_leaf(link)) {
    const auto split = static_cast<std::size_t>(link);
    link = is_routed_left(tree, split, x) ? tree.left[split] : tree.right[split];
  }
  return AffineTree::leaf_of(link);
}

inline VectorView get_leaf_slope(const AffineTree& tree, std::size_t leaf, std::size_t output) {
  return tree.slopes.row(leaf * tree.output_count() + output);
}

/// One output of a leaf's model, wherever x lies.
inline double evaluate_leaf(const AffineTree& tree, std::size_t leaf, std::size_t output,
                            VectorView x) {
  return dot(get_leaf_slope(tree, leaf, output), x) + tree.intercepts(leaf, output);
}

/// Builds a tree in depth-first order: after add_split come its left subtree, then its right one.
class AffineTreeBuilder {
 public:
  AffineTreeBuilder(std::size_t inputs, std::size_t outputs);

  /// A negative `id` numbers splits, or leaves, in the order that they are added.
  void add_split(VectorView normal, double threshold, std::int64_t id = -1);
  /// `slopes` is (m, p), or empty for a constant leaf; `covariance` is (m, m), or empty on every
  /// leaf. Both are row-major.
  void add_leaf(VectorView slopes, VectorView intercepts, VectorView covariance = {},
                std::int64_t id = -1);
  AffineTree finish() &&;

 private:
  void attach(AffineTree::Link link);

  AffineTree tree_;
  std::vector<std::size_t> open_splits_;  // Those that still lack a child, the deepest last.
};

}  // namespace difftree::detail
