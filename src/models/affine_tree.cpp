#include "models/affine_tree.hpp"

#include <stdexcept>
#include <utility>

namespace difftree::detail {
namespace {

// The root has no parent.
constexpr AffineTree::Link kNoChild = 0;

}  // namespace

AffineTreeBuilder::AffineTreeBuilder(std::size_t inputs, std::size_t outputs) {
  tree_.normals = Matrix(0, inputs);
  tree_.slopes = Matrix(0, inputs);
  tree_.intercepts = Matrix(0, outputs);
}

void AffineTreeBuilder::attach(AffineTree::Link link) {
  if (open_splits_.empty()) return;
  const std::size_t parent = open_splits_.back();
  if (tree_.left[parent] == kNoChild) {
    tree_.left[parent] = link;
  } else {
    tree_.right[parent] = link;
    open_splits_.pop_back();
  }
}

void AffineTreeBuilder::add_split(VectorView normal, double threshold, std::int64_t id) {
  const std::size_t split = tree_.split_count();
  attach(static_cast<AffineTree::Link>(split));
  open_splits_.push_back(split);
  tree_.normals.append_row(normal);
  tree_.thresholds.push_back(threshold);
  tree_.left.push_back(kNoChild);
  tree_.right.push_back(kNoChild);
  tree_.split_ids.push_back(id < 0 ? static_cast<std::int64_t>(split) : id);
}

void AffineTreeBuilder::add_leaf(VectorView slopes, VectorView intercepts, VectorView covariance,
                                 std::int64_t id) {
  const std::size_t leaf = tree_.leaf_count(), p = tree_.input_count(), m = tree_.output_count();
  attach(AffineTree::link_to_leaf(leaf));
  const Vector zeros(slopes.empty() ? p : 0);
  for (std::size_t k = 0; k < m; ++k) {
    tree_.slopes.append_row(slopes.empty() ? VectorView(zeros) : slopes.subspan(k * p, p));
    if (!covariance.empty()) tree_.covariances.append_row(covariance.subspan(k * m, m));
  }
  tree_.intercepts.append_row(intercepts);
  tree_.leaf_ids.push_back(id < 0 ? static_cast<std::int64_t>(leaf) : id);
}

AffineTree AffineTreeBuilder::finish() && {
  if (!open_splits_.empty() || tree_.leaf_count() != tree_.split_count() + 1) {
    throw std::logic_error("AffineTreeBuilder: the splits and leaves do not form one tree");
  }
  return std::move(tree_);
}

}  // namespace difftree::detail
