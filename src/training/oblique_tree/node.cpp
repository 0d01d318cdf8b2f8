#include "training/oblique_tree/node.hpp"

#include <utility>

#include "base/vectors.hpp"

namespace difftree::detail::crisp {
namespace {

void copy_splits(const AffineTree& tree, AffineTree::Link link, std::size_t remaining_depth,
                 Node& node) {
  if (AffineTree::is_leaf(link) || remaining_depth == 0) return;
  const auto split = static_cast<std::size_t>(link);
  Vector plane{-tree.thresholds[split]};
  for (const double weight : tree.normals.row(split)) plane.push_back(weight);
  node.split(std::move(plane));
  node.tie_group = static_cast<std::size_t>(tree.split_ids[split]);
  copy_splits(tree, tree.left[split], remaining_depth - 1, node.children[0]);
  copy_splits(tree, tree.right[split], remaining_depth - 1, node.children[1]);
}

}  // namespace

void Node::split(Vector split_plane) {
  plane = std::move(split_plane);
  is_axis_aligned = false;
  children.assign(2, Node());
  for (Node& child : children) {
    child.center = center;
    child.model = model;
  }
}

std::size_t Node::select_side(VectorView point) const { return dot(plane, point) > 0 ? 1 : 0; }

Vector Node::get_affine_form(std::size_t output) const {
  const auto values = std::span(model).subspan(output * (1 + center.size()), 1 + center.size());
  Vector form(values.begin(), values.end());
  for (std::size_t j = 0; j < center.size(); ++j) form[0] -= form[1 + j] * center[j];
  return form;
}

Node copy_tree_splits(const AffineTree& tree, std::size_t max_depth) {
  Node root;
  copy_splits(tree, tree.root(), max_depth, root);
  return root;
}

}  // namespace difftree::detail::crisp
