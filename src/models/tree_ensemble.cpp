#include "models/tree_ensemble.hpp"

#include <cmath>
#include <functional>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/features.hpp"
#include "difftree/limits.hpp"

namespace difftree::detail {
namespace {

// For each feature: 0 if it is numeric, the level count for the first indicator of a categorical
// input, and -1 for its other indicators.
using FeatureLevelCounts = std::vector<std::int64_t>;

void check_ensemble_children(const AxisAlignedTree& tree) {
  const std::size_t split_count = tree.split_count();
  std::vector<std::size_t> depths(2 * split_count + 1, 0);  // Splits, then leaves; 0 until reached.
  for (std::size_t split = 0; split < split_count; ++split) {
    for (const AffineTree::Link link : {tree.left[split], tree.right[split]}) {
      const bool is_leaf = AffineTree::is_leaf(link);
      const std::size_t child =
          is_leaf ? split_count + AffineTree::leaf_of(link) : static_cast<std::size_t>(link);
      require(
          child > split && child < (is_leaf ? depths.size() : split_count) && depths[child] == 0,
          "the children of split {} do not form a tree", split);
      depths[child] = depths[split] + 1;
      require(depths[child] <= limits::kCrispDepth, "the tree is deeper than the limit of {}",
              limits::kCrispDepth);
    }
  }
}

void check_ensemble_splits(const AxisAlignedTree& tree, const FeatureLevelCounts& level_counts) {
  const std::size_t split_count = tree.split_count();
  require(tree.features.size() == split_count && tree.left.size() == split_count &&
              tree.right.size() == split_count &&
              (tree.left_levels.empty() || tree.left_levels.size() == split_count),
          "features, left, right and left_levels must have one entry for each of {} thresholds",
          split_count);
  require_finite("thresholds", MatrixView::one_row(tree.thresholds));
  for (std::size_t split = 0; split < split_count; ++split) {
    const auto feature = static_cast<std::size_t>(tree.features[split]);
    require(feature < level_counts.size(), "split {} has the invalid feature {}", split,
            tree.features[split]);
    if (!is_categorical_split(tree, split)) {
      require(level_counts[feature] == 0, "split {} is on a categorical input, but has no levels",
              split);
      continue;
    }
    const std::vector<std::int32_t>& levels = tree.left_levels[split];
    require(levels.front() >= 0 && levels.back() < level_counts[feature] &&
                std::ranges::adjacent_find(levels, std::greater_equal()) == levels.end(),
            "left_levels of split {} must be ascending level indices of a categorical input",
            split);
  }
  check_ensemble_children(tree);
}

void check_ensemble_leaves(const AxisAlignedTree& tree, const FeatureLevelCounts& level_counts) {
  require(tree.leaf_count() == tree.split_count() + 1, "leaf_values has {} entries, not {}",
          tree.leaf_count(), tree.split_count() + 1);
  require_finite("leaf_values", MatrixView::one_row(tree.leaf_values));
  require_finite("term_coefficients", MatrixView::one_row(tree.term_coefficients));
  const std::vector<std::int32_t>& offsets = tree.term_offsets;
  const std::int64_t term_count = std::ssize(tree.term_features);
  require(
      std::ssize(tree.term_coefficients) == term_count &&
          (offsets.empty() ? term_count == 0
                           : offsets.size() == tree.leaf_count() + 1 && offsets.front() == 0 &&
                                 offsets.back() == term_count && std::ranges::is_sorted(offsets)),
      "term_offsets does not match term_features and term_coefficients");
  for (const std::int32_t feature : tree.term_features) {
    require(static_cast<std::size_t>(feature) < level_counts.size() && level_counts[feature] == 0,
            "term_features holds {}, which is not a numeric feature", feature);
  }
}

}  // namespace

std::vector<IndicatorGroup> list_feature_groups(const InputSchema& inputs) {
  if (inputs.categoricals.empty()) return inputs.indicator_groups;
  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  std::vector<IndicatorGroup> groups;
  for (const CategoricalInput& input : inputs.categoricals) {
    groups.push_back({offsets[input.index], input.levels.size()});
  }
  return groups;
}

void check_tree_ensemble(const TreeEnsemble& ensemble, const InputSchema& inputs,
                         std::size_t output_count) {
  require(ensemble.base_scores.size() == output_count, "base_scores has {} entries, not {}",
          ensemble.base_scores.size(), output_count);
  require_finite("base_scores", MatrixView::one_row(ensemble.base_scores));
  FeatureLevelCounts level_counts(inputs.feature_count(), 0);
  for (const auto [first, count] : list_feature_groups(inputs)) {
    std::fill_n(&level_counts[first], count, -1);
    level_counts[first] = static_cast<std::int64_t>(count);
  }
  double max_score = max_abs(ensemble.base_scores);
  for (std::size_t index = 0; index < ensemble.trees.size(); ++index) {
    const AxisAlignedTree& tree = ensemble.trees[index];
    try {
      require_between("output", tree.output, 0, static_cast<std::int64_t>(output_count) - 1);
      check_ensemble_splits(tree, level_counts);
      check_ensemble_leaves(tree, level_counts);
    } catch (const InvalidInput& error) {
      throw_invalid_input("tree {}: {}", index, error.what());
    }
    max_score += max_abs(tree.leaf_values);
  }
  require(std::isfinite(max_score), "the sum of the trees' leaf_values overflows");
}

bool has_linear_leaves(const TreeEnsemble& ensemble) {
  return std::ranges::any_of(
      ensemble.trees, [](const AxisAlignedTree& tree) { return !tree.term_features.empty(); });
}

std::size_t count_ensemble_leaves(const TreeEnsemble& ensemble) {
  std::size_t count = 0;
  for (const AxisAlignedTree& tree : ensemble.trees) count += tree.leaf_count();
  return count;
}

std::size_t find_leaf(const AxisAlignedTree& tree, VectorView features) {
  AffineTree::Link link = get_root(tree);
  while (!AffineTree::is_leaf(link)) {
    const double* values = &features[tree.features[link]];
    const bool is_left =
        is_categorical_split(tree, link)
            ? std::ranges::any_of(tree.left_levels[link],
                                  [&](std::int32_t level) { return values[level] > 0.5; })
            : *values <= tree.thresholds[link];
    link = is_left ? tree.left[link] : tree.right[link];
  }
  return AffineTree::leaf_of(link);
}

Vector evaluate_ensemble(const TreeEnsemble& ensemble, VectorView features) {
  Vector scores = ensemble.base_scores;
  for (const AxisAlignedTree& tree : ensemble.trees) {
    scores[tree.output] += evaluate_leaf(tree, find_leaf(tree, features), features);
  }
  return scores;
}

}  // namespace difftree::detail
