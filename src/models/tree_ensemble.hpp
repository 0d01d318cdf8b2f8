#pragma once

// Validating a TreeEnsemble, and evaluating it at one point.

#include <algorithm>
#include <vector>

#include "difftree/model.hpp"

namespace difftree::detail {

/// The indicator features of each categorical input, whether or not `inputs` is expanded.
std::vector<IndicatorGroup> list_feature_groups(const InputSchema& inputs);

/// Throws InvalidInput unless every tree is well formed and matches the model's features.
void check_tree_ensemble(const TreeEnsemble& ensemble, const InputSchema& inputs,
                         std::size_t output_count);

inline AffineTree::Link get_root(const AxisAlignedTree& tree) {
  return tree.thresholds.empty() ? AffineTree::link_to_leaf(0) : 0;
}

inline bool is_categorical_split(const AxisAlignedTree& tree, std::size_t split) {
  return !tree.left_levels.empty() && !tree.left_levels[split].empty();
}

/// For a categorical split.
inline bool is_left_level(const AxisAlignedTree& tree, std::size_t split, std::size_t level) {
  return std::ranges::binary_search(tree.left_levels[split], static_cast<std::int32_t>(level));
}

/// The indices [first, last) of one leaf's entries in `term_features` and `term_coefficients`.
struct TermRange {
  std::size_t first = 0;
  std::size_t last = 0;
};

inline TermRange get_term_range(const AxisAlignedTree& tree, std::size_t leaf) {
  if (tree.term_offsets.empty()) return {};
  return {static_cast<std::size_t>(tree.term_offsets[leaf]),
          static_cast<std::size_t>(tree.term_offsets[leaf + 1])};
}

bool has_linear_leaves(const TreeEnsemble& ensemble);

std::size_t count_ensemble_leaves(const TreeEnsemble& ensemble);

/// The index of the leaf that holds the point with these features.
std::size_t find_leaf(const AxisAlignedTree& tree, VectorView features);

/// The leaf's intercept, plus its linear terms in order.
inline double evaluate_leaf(const AxisAlignedTree& tree, std::size_t leaf, VectorView features) {
  double value = tree.leaf_values[leaf];
  const auto [first, last] = get_term_range(tree, leaf);
  for (std::size_t term = first; term < last; ++term) {
    value += tree.term_coefficients[term] * features[tree.term_features[term]];
  }
  return value;
}

/// The scores (m,), before the link: each base score, plus its trees in order. `predict` computes
/// exactly these sums.
Vector evaluate_ensemble(const TreeEnsemble& ensemble, VectorView features);

}  // namespace difftree::detail
