#include "certification/ensemble_derivatives.hpp"

#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "models/tree_ensemble.hpp"

namespace difftree::detail {
namespace {

// Builds sign * (the tree just above a threshold - the tree at it), by descending on both sides.
class JumpTreeBuilder {
 public:
  JumpTreeBuilder(const AxisAlignedTree& tree, std::size_t feature, double threshold, double sign,
                  Box& box)
      : tree_(tree),
        feature_(feature),
        threshold_(threshold),
        sign_(sign),
        box_(box),
        has_jump_(tree.split_count()) {
    for (std::size_t split = tree.split_count(); split-- > 0;) {
      has_jump_[split] =
          (std::cmp_equal(tree.features[split], feature) && tree.thresholds[split] == threshold) ||
          has_jump(tree.left[split]) || has_jump(tree.right[split]);
    }
  }

  void append_tree(TreeEnsemble& ensemble) && {
    if (tree_.split_count() == 0 || !has_jump(0)) return;
    if (!tree_.term_offsets.empty()) result_.term_offsets = {0};
    add_subtree(0, 0);
    ensemble.trees.push_back(std::move(result_));
  }

 private:
  bool has_jump(AffineTree::Link link) const { return link >= 0 && has_jump_[link]; }

  AffineTree::Link skip_decided_splits(AffineTree::Link link, bool is_above) const {
    while (link >= 0 && !is_categorical_split(tree_, link)) {
      const auto j = static_cast<std::size_t>(tree_.features[link]);
      const double threshold = tree_.thresholds[link];
      if (j != feature_ && box_.lo[j] <= threshold && threshold < box_.hi[j]) break;
      const bool is_left = j != feature_ ? box_.hi[j] <= threshold
                           : is_above    ? threshold_ < threshold
                                         : threshold_ <= threshold;
      link = is_left ? tree_.left[link] : tree_.right[link];
    }
    return link;
  }

  void add_leaf_terms(std::size_t leaf, double factor) {
    result_.leaf_values.back() += factor * tree_.leaf_values[leaf];
    if (tree_.term_offsets.empty()) return;
    for (std::int32_t t = tree_.term_offsets[leaf]; t < tree_.term_offsets[leaf + 1]; ++t) {
      result_.term_features.push_back(tree_.term_features[t]);
      result_.term_coefficients.push_back(factor * tree_.term_coefficients[t]);
    }
  }

  AffineTree::Link add_subtree(AffineTree::Link below, AffineTree::Link above) {
    below = skip_decided_splits(below, false);
    above = skip_decided_splits(above, true);
    if ((below == above && !has_jump(below)) || (below < 0 && above < 0)) {
      result_.leaf_values.push_back(0.0);
      if (below != above) {
        add_leaf_terms(AffineTree::leaf_of(above), sign_);
        add_leaf_terms(AffineTree::leaf_of(below), -sign_);
      }
      if (!result_.term_offsets.empty()) {
        result_.term_offsets.push_back(static_cast<std::int32_t>(result_.term_features.size()));
      }
      return AffineTree::link_to_leaf(result_.leaf_count() - 1);
    }
    const AffineTree::Link source = below >= 0 ? below : above;
    const std::size_t split = result_.split_count();
    result_.features.push_back(tree_.features[source]);
    result_.thresholds.push_back(tree_.thresholds[source]);
    if (!tree_.left_levels.empty()) result_.left_levels.push_back(tree_.left_levels[source]);
    result_.left.push_back(0);
    result_.right.push_back(0);
    for (const bool is_left : {true, false}) {
      double& side = (is_left ? box_.hi : box_.lo)[tree_.features[source]];
      const double saved_side = side, threshold = tree_.thresholds[source];
      if (!is_categorical_split(tree_, source)) {
        side = is_left ? threshold : std::nextafter(threshold, kInfinity);
      }
      const AffineTree::Link child = is_left ? tree_.left[source] : tree_.right[source];
      const AffineTree::Link link =
          add_subtree(below == source ? child : below, above == source ? child : above);
      (is_left ? result_.left : result_.right)[split] = link;
      side = saved_side;
    }
    return static_cast<AffineTree::Link>(split);
  }

  const AxisAlignedTree& tree_;
  std::size_t feature_;
  double threshold_;
  double sign_;
  Box& box_;  // Narrowed during the descent, and then restored.
  std::vector<bool> has_jump_;
  AxisAlignedTree result_;
};

}  // namespace

TreeEnsemble combine_ensemble_outputs(const TreeEnsemble& ensemble, VectorView weights) {
  TreeEnsemble sum{{dot(weights, ensemble.base_scores)}, {}};
  for (const AxisAlignedTree& tree : ensemble.trees) {
    if (weights[tree.output] == 0) continue;
    AxisAlignedTree& copy = sum.trees.emplace_back(tree);
    scale(copy.leaf_values, weights[tree.output]);
    scale(copy.term_coefficients, weights[tree.output]);
    copy.output = 0;
  }
  return sum;
}

TreeEnsemble differentiate_ensemble(const TreeEnsemble& ensemble, VectorView direction) {
  TreeEnsemble derivative{{0.0}, {}};
  for (const AxisAlignedTree& tree : ensemble.trees) {
    if (tree.term_offsets.empty()) continue;
    AxisAlignedTree& copy = derivative.trees.emplace_back(
        AxisAlignedTree{0, tree.features, tree.thresholds, tree.left_levels, tree.left, tree.right,
                        Vector(tree.leaf_count())});
    for (std::size_t leaf = 0; leaf < tree.leaf_count(); ++leaf) {
      for (std::int32_t t = tree.term_offsets[leaf]; t < tree.term_offsets[leaf + 1]; ++t) {
        copy.leaf_values[leaf] += tree.term_coefficients[t] * direction[tree.term_features[t]];
      }
    }
  }
  return derivative;
}

std::set<double> list_ensemble_thresholds(const TreeEnsemble& ensemble, std::size_t feature,
                                          const Box& box) {
  std::set<double> thresholds;
  for (const AxisAlignedTree& tree : ensemble.trees) {
    for (std::size_t split = 0; split < tree.split_count(); ++split) {
      const double threshold = tree.thresholds[split];
      if (std::cmp_equal(tree.features[split], feature) && !is_categorical_split(tree, split) &&
          box.lo[feature] <= threshold && threshold < box.hi[feature]) {
        thresholds.insert(threshold);
      }
    }
  }
  return thresholds;
}

TreeEnsemble make_jump_ensemble(const TreeEnsemble& ensemble, std::size_t feature, double sign,
                                Box slice) {
  TreeEnsemble jump{{0.0}, {}};
  for (const AxisAlignedTree& tree : ensemble.trees) {
    JumpTreeBuilder(tree, feature, slice.lo[feature], sign, slice).append_tree(jump);
  }
  return jump;
}

}  // namespace difftree::detail
