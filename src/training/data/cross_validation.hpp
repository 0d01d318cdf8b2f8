#pragma once

// The validation splits of every fitter. None separates the rows of a group (see row_groups.hpp),
// and none contains a row of weight 0.

#include <cstdint>
#include <span>
#include <vector>

#include "training/data/row_groups.hpp"

namespace difftree::detail {

/// Both lists are in random order, so any prefix is a fair sample. Replicates are adjacent, so
/// contiguous folds within a list keep them together.
struct RowSplit {
  std::vector<std::size_t> training;
  std::vector<std::size_t> validation;  ///< May be empty.
  std::string_view unit = split_unit::kRows;
};

/// Holds out ceil(fraction * g) of the g groups, but leaves at least one for training.
class HoldoutSplitter {
 public:
  HoldoutSplitter(const Dataset& data, double fraction, std::uint64_t seed);

  /// Split `index` of `count`, whose validation groups are evenly spaced in one random order.
  RowSplit split(std::size_t index = 0, std::size_t count = 1) const;

 private:
  RowGroups groups_;
  std::vector<std::size_t> group_order_;
  std::size_t validation_group_count_;
  std::uint64_t seed_;
};

inline RowSplit split_rows(const Dataset& data, double fraction, std::uint64_t seed) {
  return HoldoutSplitter(data, fraction, seed).split();
}

inline constexpr std::uint8_t kNoFold = 255;

struct FoldAssignment {
  std::vector<std::uint8_t> folds;  ///< The fold of each row; kNoFold if its weight is 0.
  std::string_view unit = split_unit::kRows;
};

/// For fitters that take no seed. Each run of `fold_count` groups goes to the folds in a new
/// pseudo-random order, so the folds are balanced whether the rows are sorted or periodic.
FoldAssignment assign_folds(const Dataset& data, std::size_t fold_count);

/// Splits that measure the error between the levels of factors: each holds out the `rows` at one
/// interior level of an input with few distinct values. Empty if there is no such input.
std::vector<RowSplit> split_by_factor_level(MatrixView X, std::span<const std::size_t> rows);

struct ValidationPlan {
  std::vector<std::size_t> rows;  ///< All rows, ordered like the lists of a RowSplit.
  bool has_replicates = false;
  /// With few groups, folds that hold out each group once. Otherwise one split. None if `fraction`
  /// is 0 or there is one group.
  std::vector<RowSplit> folds;
};

/// For comparing models. Unless the rows are a time series, the plan depends on `seed` and the
/// contents of the rows, not on their order.
ValidationPlan plan_validation(const Dataset& data, double fraction, std::uint64_t seed);

/// The first position of fold `fold`, when `count` positions form `fold_count` contiguous folds.
inline std::size_t get_fold_start(std::size_t count, std::size_t fold, std::size_t fold_count) {
  return count * fold / fold_count;
}

}  // namespace difftree::detail
