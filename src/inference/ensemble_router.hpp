#pragma once

// Finds the leaf of every tree of an ensemble for a batch of rows.

#include <cstdint>
#include <span>
#include <vector>

#include "difftree/model.hpp"
#include "kernels/ensemble.hpp"

namespace difftree::detail {

/// The tables of the vectorised path, which compares 16-bit ranks among the thresholds. Threads may
/// share it.
struct BinnedTrees {
  struct Tree {
    std::vector<BinnedSplit> splits;
    /// Of the leaves from left to right. Both are empty for a tree that is routed row by row.
    std::vector<std::int32_t> leaf_indices;
    Vector leaf_values;
    /// The i-th categorical split reads the column `columns.size() + i`.
    std::vector<std::int32_t> categorical_splits;
  };
  struct Column {
    std::size_t feature = 0;
    Vector thresholds;  ///< Ascending and distinct.
  };

  /// Leaves out the trees whose tables would cost more than they save on `row_count` rows.
  BinnedTrees(const TreeEnsemble& ensemble, std::size_t feature_count, std::size_t row_count);

  std::vector<Tree> trees;  ///< Empty, or one for each tree of the ensemble.
  std::vector<Column> columns;
  std::size_t max_categorical_split_count = 0;
};

/// The workspace of one thread.
class EnsembleRouter {
 public:
  EnsembleRouter(const Model& model, const BinnedTrees& binned);

  /// Validates and copies the rows [first, first + count) of X, whose columns are the inputs.
  void load_rows(MatrixView X, std::size_t first, std::size_t count);
  /// The features of a loaded row, except that the first indicator of a categorical input holds
  /// its level index and the others are unspecified.
  VectorView get_row(std::size_t row) const { return {&rows_[row * width_], width_}; }

  /// The leaf index of each loaded row, valid until the next call.
  std::span<const std::int32_t> route_rows(std::size_t tree_index);
  /// Adds the tree's value at each loaded row to `sums`.
  void add_tree_values(std::size_t tree_index, double* sums);

 private:
  bool is_binned(std::size_t tree_index) const;
  void bin_rows();
  void route_binned(std::size_t tree_index);
  template <bool kHasCategoricalSplits>
  void follow_paths(const AxisAlignedTree& tree);

  const InputSchema& inputs_;
  const TreeEnsemble& ensemble_;
  const BinnedTrees& binned_;
  std::vector<std::size_t> feature_offsets_;
  std::size_t width_;
  std::size_t row_count_ = 0;
  std::size_t padded_row_count_ = 0;
  Vector rows_;                     // (padded_row_count_, width_)
  std::vector<std::int16_t> bins_;  // (columns, padded_row_count_)
  std::vector<std::int16_t> leaf_numbers_;
  std::vector<std::int16_t> is_right_level_;
  std::vector<std::int32_t> links_;
  std::vector<std::uint32_t> active_rows_;
};

}  // namespace difftree::detail
