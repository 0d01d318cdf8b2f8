#pragma once

// Boosted trees and forests with axis-aligned splits, as other libraries train them.

#include <cstdint>
#include <vector>

#include "difftree/matrix.hpp"

namespace difftree {

/// A binary tree that contributes to one output. It has S splits, each on one feature (see
/// features.hpp). Children are encoded as in AffineTree, and a split precedes its children.
struct AxisAlignedTree {
  std::int32_t output = 0;
  /// (S,): the feature of each split; for a categorical input, its first indicator.
  std::vector<std::int32_t> features;
  /// (S,): a numeric split sends x left iff x <= threshold. 0 for a categorical split.
  Vector thresholds;
  /// (S,), or empty if every split is numeric: the ascending level indices that go left. The entry
  /// of a numeric split is empty.
  std::vector<std::vector<std::int32_t>> left_levels;
  std::vector<std::int32_t> left;   ///< (S,)
  std::vector<std::int32_t> right;  ///< (S,)

  Vector leaf_values;  ///< (S + 1,): the intercept of each leaf.
  /// (S + 2,), or empty for constant leaves: leaf l has the linear terms from term_offsets[l] up
  /// to term_offsets[l + 1].
  std::vector<std::int32_t> term_offsets;
  std::vector<std::int32_t> term_features;
  Vector term_coefficients;

  std::size_t split_count() const { return thresholds.size(); }
  std::size_t leaf_count() const { return leaf_values.size(); }
  bool operator==(const AxisAlignedTree&) const = default;
};

/// Each output is its base score plus the sum of its trees.
struct TreeEnsemble {
  Vector base_scores;  ///< (m,)
  std::vector<AxisAlignedTree> trees;
  bool operator==(const TreeEnsemble&) const = default;
};

}  // namespace difftree
