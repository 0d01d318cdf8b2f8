#include "inference/ensemble_router.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/checks.hpp"
#include "difftree/features.hpp"
#include "difftree/limits.hpp"
#include "models/tree_ensemble.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxThresholdCount = std::numeric_limits<std::int16_t>::max();
// Building the tables of one split costs about as much as following the paths of this many rows.
constexpr std::size_t kMinRowsPerBinnedSplit = 4;

void append_binned_subtree(const AxisAlignedTree& tree, AffineTree::Link link,
                           const std::vector<BinnedTrees::Column>& columns,
                           BinnedTrees::Tree& binned) {
  const auto get_next_leaf = [&] { return static_cast<std::int16_t>(binned.leaf_indices.size()); };
  for (; !AffineTree::is_leaf(link); link = tree.right[link]) {
    BinnedSplit split{0, 0, get_next_leaf(), 0};
    if (is_categorical_split(tree, link)) {
      split.column = static_cast<std::int32_t>(columns.size() + binned.categorical_splits.size());
      binned.categorical_splits.push_back(link);
    } else {
      const auto column =
          std::ranges::lower_bound(columns, static_cast<std::size_t>(tree.features[link]), {},
                                   &BinnedTrees::Column::feature);
      split.column = static_cast<std::int32_t>(column - columns.begin());
      split.max_left_bin = static_cast<std::int16_t>(
          std::ranges::lower_bound(column->thresholds, tree.thresholds[link]) -
          column->thresholds.begin());
    }
    const std::size_t index = binned.splits.size();
    binned.splits.push_back(split);
    append_binned_subtree(tree, tree.left[link], columns, binned);
    binned.splits[index].first_right_leaf = get_next_leaf();
  }
  binned.leaf_indices.push_back(~link);
  binned.leaf_values.push_back(tree.leaf_values[AffineTree::leaf_of(link)]);
}

}  // namespace

BinnedTrees::BinnedTrees(const TreeEnsemble& ensemble, std::size_t feature_count,
                         std::size_t row_count) {
  if (row_count < kBinnedRowMultiple) return;
  const std::size_t max_split_count =
      std::min(kernels<EnsembleKernels>().max_split_count, row_count / kMinRowsPerBinnedSplit);
  std::vector<Vector> thresholds(feature_count);
  for (const AxisAlignedTree& tree : ensemble.trees) {
    if (tree.split_count() > max_split_count) continue;
    for (std::size_t split = 0; split < tree.split_count(); ++split) {
      if (is_categorical_split(tree, split)) continue;
      thresholds[tree.features[split]].push_back(tree.thresholds[split]);
    }
  }
  for (std::size_t feature = 0; feature < feature_count; ++feature) {
    Vector& values = thresholds[feature];
    std::ranges::sort(values);
    values.erase(std::unique(values.begin(), values.end()), values.end());
    if (values.size() > kMaxThresholdCount) {
      columns.clear();
      return;
    }
    if (!values.empty()) columns.push_back({feature, std::move(values)});
  }
  trees.resize(ensemble.trees.size());
  for (std::size_t index = 0; index < trees.size(); ++index) {
    const AxisAlignedTree& tree = ensemble.trees[index];
    if (tree.split_count() > max_split_count) continue;
    append_binned_subtree(tree, get_root(tree), columns, trees[index]);
    max_categorical_split_count =
        std::max(max_categorical_split_count, trees[index].categorical_splits.size());
  }
}

EnsembleRouter::EnsembleRouter(const Model& model, const BinnedTrees& binned)
    : inputs_(model.inputs),
      ensemble_(std::get<TreeEnsemble>(model.function)),
      binned_(binned),
      feature_offsets_(get_feature_offsets(model.inputs)),
      width_(feature_offsets_.back()) {}

void EnsembleRouter::load_rows(MatrixView X, std::size_t first, std::size_t count) {
  row_count_ = padded_row_count_ = count;
  if (!binned_.trees.empty()) {
    padded_row_count_ = (count + kBinnedRowMultiple - 1) / kBinnedRowMultiple * kBinnedRowMultiple;
  }
  rows_.resize(padded_row_count_ * width_);
  links_.resize(count);
  active_rows_.resize(count);
  bool is_finite = true;
  for (std::size_t row = 0; row < count; ++row) {
    double* values = &rows_[row * width_];
    for (std::size_t j = 0; j < X.cols(); ++j) {
      values[feature_offsets_[j]] = X(first + row, j);
      is_finite &= std::isfinite(X(first + row, j));
    }
    for (const CategoricalInput& input : inputs_.categoricals) {
      const double level = values[feature_offsets_[input.index]];
      if (level >= 0 && level < static_cast<double>(input.levels.size()) &&
          level == std::floor(level)) {
        continue;
      }
      encode_features(inputs_, X.slice_rows(0, first + row + 1));  // Throws, naming the row.
    }
    for (const IndicatorGroup& group : inputs_.indicator_groups) {
      double* indicators = values + group.first;
      *indicators =
          static_cast<double>(std::max_element(indicators, indicators + group.count) - indicators);
    }
  }
  if (!is_finite) require_finite("X", X, inputs_.names);
  if (!binned_.trees.empty()) bin_rows();
}

// A bin is the number of thresholds below the value. The binary searches of several rows are
// interleaved, and have no data-dependent branch.
void EnsembleRouter::bin_rows() {
  constexpr std::size_t kSearchCount = 8;
  bins_.resize((binned_.columns.size() + binned_.max_categorical_split_count) * padded_row_count_);
  leaf_numbers_.resize(padded_row_count_);
  std::int16_t* bins = bins_.data();
  for (const auto& [feature, thresholds] : binned_.columns) {
    for (std::size_t row = 0; row < padded_row_count_; row += kSearchCount, bins += kSearchCount) {
      const double* values = &rows_[row * width_ + feature];
      std::array<std::size_t, kSearchCount> starts{};
      for (std::size_t length = thresholds.size(); length > 1; length -= length / 2) {
        const std::size_t half = length / 2;
#pragma GCC unroll 8
        for (std::size_t r = 0; r < kSearchCount; ++r) {
          const std::size_t is_above = thresholds[starts[r] + half - 1] < values[r * width_];
          starts[r] += half & -is_above;
        }
      }
      for (std::size_t r = 0; r < kSearchCount; ++r) {
        const std::size_t is_above = thresholds[starts[r]] < values[r * width_];
        bins[r] = static_cast<std::int16_t>(starts[r] + is_above);
      }
    }
  }
}

bool EnsembleRouter::is_binned(std::size_t tree_index) const {
  return !binned_.trees.empty() && !binned_.trees[tree_index].leaf_indices.empty();
}

void EnsembleRouter::route_binned(std::size_t tree_index) {
  const AxisAlignedTree& tree = ensemble_.trees[tree_index];
  const BinnedTrees::Tree& binned = binned_.trees[tree_index];
  std::int16_t* column = bins_.data() + binned_.columns.size() * padded_row_count_;
  for (const std::int32_t split : binned.categorical_splits) {
    is_right_level_.assign(limits::kLevels, 1);
    for (const std::int32_t level : tree.left_levels[split]) is_right_level_[level] = 0;
    const double* levels = &rows_[tree.features[split]];
    for (std::size_t row = 0; row < row_count_; ++row) {
      column[row] = is_right_level_[static_cast<std::int32_t>(levels[row * width_])];
    }
    column += padded_row_count_;
  }
  kernels<EnsembleKernels>().route_binned_rows(binned.splits.data(), binned.splits.size(),
                                               bins_.data(), padded_row_count_,
                                               leaf_numbers_.data());
}

// Advances every unfinished row by one level per pass, so that the loads of different rows overlap.
template <bool kHasCategoricalSplits>
void EnsembleRouter::follow_paths(const AxisAlignedTree& tree) {
  std::ranges::fill(links_, get_root(tree));
  std::iota(active_rows_.begin(), active_rows_.end(), 0);
  const std::array<const std::int32_t*, 2> children{tree.right.data(), tree.left.data()};
  for (std::size_t count = tree.split_count() > 0 ? row_count_ : 0; count > 0;) {
    std::size_t remaining_count = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint32_t row = active_rows_[i];
      const std::int32_t split = links_[row];
      const double value = rows_[row * width_ + tree.features[split]];
      const bool is_left = kHasCategoricalSplits && is_categorical_split(tree, split)
                               ? is_left_level(tree, split, static_cast<std::size_t>(value))
                               : value <= tree.thresholds[split];
      const std::int32_t child = children[is_left][split];
      links_[row] = child;
      active_rows_[remaining_count] = row;
      remaining_count += child >= 0;
    }
    count = remaining_count;
  }
  for (std::int32_t& link : links_) link = ~link;
}

std::span<const std::int32_t> EnsembleRouter::route_rows(std::size_t tree_index) {
  const AxisAlignedTree& tree = ensemble_.trees[tree_index];
  if (is_binned(tree_index)) {
    route_binned(tree_index);
    const std::vector<std::int32_t>& leaf_indices = binned_.trees[tree_index].leaf_indices;
    for (std::size_t row = 0; row < row_count_; ++row) {
      links_[row] = leaf_indices[leaf_numbers_[row]];
    }
  } else if (tree.left_levels.empty()) {
    follow_paths<false>(tree);
  } else {
    follow_paths<true>(tree);
  }
  return links_;
}

void EnsembleRouter::add_tree_values(std::size_t tree_index, double* sums) {
  const AxisAlignedTree& tree = ensemble_.trees[tree_index];
  if (is_binned(tree_index) && tree.term_features.empty()) {
    route_binned(tree_index);
    const double* values = binned_.trees[tree_index].leaf_values.data();
    for (std::size_t row = 0; row < row_count_; ++row) sums[row] += values[leaf_numbers_[row]];
    return;
  }
  const std::span<const std::int32_t> leaves = route_rows(tree_index);
  for (std::size_t row = 0; row < row_count_; ++row) {
    sums[row] += evaluate_leaf(tree, leaves[row], get_row(row));
  }
}

}  // namespace difftree::detail
