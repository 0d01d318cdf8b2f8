#include "training/data/cross_validation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/checks.hpp"
#include "base/random.hpp"
#include "training/data/row_structure.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kPlanFoldCount = 5;
// The number of validation rows or groups that determines an error well enough to compare models.
constexpr std::size_t kSufficientValidationCount = 200;
constexpr double kMaxValidationGroupCount = 20'000;
constexpr std::size_t kMaxLevelSplitCount = 8;
constexpr std::size_t kLevelSplitRowBudget = 100'000;

// Whether one split gives enough validation groups, or cross-validation would cost too much.
bool is_single_split_sufficient(const RowGroups& groups) {
  return groups.size() >= 800 || (groups.size() >= 100 && groups.rows.size() >= 5'000);
}

// The indices of `groups`, sorted by the least key of their rows.
std::vector<std::size_t> sort_groups(const RowGroups& groups,
                                     const std::vector<std::uint64_t>& row_keys) {
  std::vector<std::pair<std::uint64_t, std::size_t>> keyed(groups.size());
  for (std::size_t group = 0; group < groups.size(); ++group) {
    keyed[group] = {UINT64_MAX, group};
    for (const std::size_t row : groups[group])
      keyed[group].first = std::min(keyed[group].first, row_keys[row]);
  }
  std::ranges::sort(keyed);
  std::vector<std::size_t> order(groups.size());
  for (std::size_t g = 0; g < order.size(); ++g) order[g] = keyed[g].second;
  return order;
}

RowSplit partition_rows(std::span<const std::size_t> rows, std::string_view unit,
                        const auto& is_held_out) {
  RowSplit split{.unit = unit};
  for (const std::size_t row : rows)
    (is_held_out(row) ? split.validation : split.training).push_back(row);
  return split;
}

// Removes the training rows within `gap` rows of the contiguous validation rows.
void drop_adjacent_rows(RowSplit& split, std::size_t gap) {
  const auto range = std::ranges::minmax(split.validation);
  const auto is_adjacent = [&](std::size_t row) {
    return row + gap >= range.min && row <= range.max + gap;
  };
  if (!std::ranges::all_of(split.training, is_adjacent)) std::erase_if(split.training, is_adjacent);
}

// Consecutive whole numbers from 0 up are counts or category codes, with no values in between.
bool are_integer_codes(const std::vector<FactorLevel>& levels) {
  const double first = levels.front().value;
  return first >= 0 && levels.back().value - first == levels.size() - 1.0 &&
         std::ranges::all_of(
             levels, [](FactorLevel level) { return level.value == std::floor(level.value); });
}

// For each input, the levels that can be held out, in random order.
std::vector<Vector> list_interior_levels(MatrixView X, std::span<const std::size_t> rows) {
  std::vector<std::vector<FactorLevel>> factors(X.cols());
  for (std::size_t j = 0; j < X.cols(); ++j) factors[j] = list_factor_levels(X, rows, j);
  const bool is_design =
      std::ranges::none_of(factors, [](const auto& levels) { return levels.empty(); });
  std::vector<Vector> interior_levels(X.cols());
  Random random(0x1e7e1);
  for (std::size_t j = 0; j < X.cols(); ++j) {
    const std::vector<FactorLevel>& levels = factors[j];
    if (levels.empty() || (!is_design && are_integer_codes(levels))) continue;
    for (std::size_t l = 1; l + 1 < levels.size(); ++l) {
      if (levels[l].row_count >= 2 && 3 * levels[l].row_count <= 2 * rows.size()) {
        interior_levels[j].push_back(levels[l].value);
      }
    }
    random.shuffle(interior_levels[j]);
  }
  return interior_levels;
}

}  // namespace

HoldoutSplitter::HoldoutSplitter(const Dataset& data, double fraction, std::uint64_t seed)
    : groups_(group_dependent_rows(data, group_replicates(data))),
      group_order_(groups_.size()),
      seed_(seed) {
  require_fraction("validation_fraction", fraction);
  std::iota(group_order_.begin(), group_order_.end(), 0);
  Random(seed, 0x5b117).shuffle(group_order_);
  validation_group_count_ =
      std::min(static_cast<std::size_t>(std::ceil(fraction * groups_.size())), groups_.size() - 1);
}

RowSplit HoldoutSplitter::split(std::size_t index, std::size_t count) const {
  const std::size_t group_count = groups_.size();
  const std::size_t first =
      group_count - validation_group_count_ + get_fold_start(group_count, index, count);
  RowSplit result{.unit = groups_.unit};
  result.training.reserve(groups_.rows.size());
  for (std::size_t g = 0; g < group_count; ++g) {
    std::vector<std::size_t>& rows =
        g < validation_group_count_ ? result.validation : result.training;
    for (const std::size_t row : groups_[group_order_[(first + g) % group_count]])
      rows.push_back(row);
  }
  if (groups_.unit == split_unit::kGroups || groups_.unit == split_unit::kTimeBlocks) {
    Random random(seed_, 0x5b118);
    random.shuffle(result.training);
    random.shuffle(result.validation);
  }
  return result;
}

FoldAssignment assign_folds(const Dataset& data, std::size_t fold_count) {
  const RowGroups groups = group_dependent_rows(data, group_replicates(data));
  FoldAssignment assignment{std::vector<std::uint8_t>(data.X.rows(), kNoFold), groups.unit};
  std::vector<std::uint8_t> order(fold_count);
  std::iota(order.begin(), order.end(), 0);
  Random random(0xf01d);
  for (std::size_t group = 0; group < groups.size(); ++group) {
    if (group % fold_count == 0) random.shuffle(order);
    // Adjacent blocks of time are correlated, so they share a fold.
    const std::size_t fold = groups.unit == split_unit::kTimeBlocks
                                 ? group * fold_count / groups.size()
                                 : order[group % fold_count];
    for (const std::size_t row : groups[group])
      assignment.folds[row] = static_cast<std::uint8_t>(fold);
  }
  return assignment;
}

std::vector<RowSplit> split_by_factor_level(MatrixView X, std::span<const std::size_t> rows) {
  const std::vector<Vector> levels = list_interior_levels(X, rows);
  // Each split costs a fit.
  const std::size_t max_split_count =
      std::clamp<std::size_t>(kLevelSplitRowBudget / rows.size(), 2, kMaxLevelSplitCount);
  std::vector<RowSplit> splits;
  // Each round holds out one more level of every factor.
  for (std::size_t round = 0, row_count = 0;
       round < kMaxLevelSplitCount && row_count < kSufficientValidationCount; ++round) {
    for (std::size_t j = 0; j < X.cols() && splits.size() < max_split_count; ++j) {
      if (round >= levels[j].size()) continue;
      splits.push_back(partition_rows(rows, split_unit::kFactorLevels, [&](std::size_t row) {
        return X(row, j) == levels[j][round];
      }));
      row_count += splits.back().validation.size();
    }
  }
  return splits;
}

ValidationPlan plan_validation(const Dataset& data, double fraction, std::uint64_t seed) {
  RowGroups replicates = group_replicates(data);
  ValidationPlan plan{.has_replicates = replicates.unit == split_unit::kReplicates};
  std::vector<std::uint64_t> keys(data.X.rows());
  for (const std::size_t row : replicates.rows) {
    keys[row] = hash_row(data.y, row, hash_row(data.X, row, mix_bits(seed)));
  }
  if (!plan.has_replicates) {
    // The copies of a row in a repeated design need keys of their own to reach different folds.
    const std::vector<std::size_t> first_copies = find_first_occurrences(keys);
    std::vector<std::size_t> copy_counts(keys.size());
    for (const std::size_t row : replicates.rows) {
      if (first_copies[row] != row)
        keys[row] = mix_bits(keys[row] + ++copy_counts[first_copies[row]]);
    }
  }
  for (const std::size_t group : sort_groups(replicates, keys)) {
    const auto members =
        plan.rows.insert(plan.rows.end(), replicates[group].begin(), replicates[group].end());
    std::ranges::sort(members, plan.rows.end(), {}, [&](std::size_t row) {
      return std::tuple(hash_row(data.X, row, 0), keys[row], row);
    });
  }

  const RowGroups groups = group_dependent_rows(data, std::move(replicates));
  const std::size_t group_count = groups.size();
  if (fraction == 0 || group_count < 2) return plan;
  const bool is_single_split = is_single_split_sufficient(groups);
  std::vector<std::size_t> order = sort_groups(groups, keys), ranks(data.X.rows());
  // Adjacent blocks of time are correlated, so they share a fold.
  if (groups.unit == split_unit::kTimeBlocks && !is_single_split) std::ranges::sort(order);
  for (std::size_t rank = 0; rank < group_count; ++rank) {
    for (const std::size_t row : groups[order[rank]]) ranks[row] = rank;
  }
  const auto add_fold = [&](std::size_t first, std::size_t end) {
    plan.folds.push_back(partition_rows(plan.rows, groups.unit, [&](std::size_t row) {
      return first <= ranks[row] && ranks[row] < end;
    }));
  };
  if (is_single_split) {
    const double count = std::clamp(std::ceil(fraction * group_count),
                                    std::min<double>(kSufficientValidationCount, group_count / 5.0),
                                    kMaxValidationGroupCount);
    add_fold(group_count - std::min(static_cast<std::size_t>(count), group_count - 1), group_count);
    return plan;
  }
  const std::size_t fold_count = std::min(group_count, kPlanFoldCount);
  for (std::size_t fold = 0; fold < fold_count; ++fold) {
    add_fold(get_fold_start(group_count, fold, fold_count),
             get_fold_start(group_count, fold + 1, fold_count));
    if (groups.unit == split_unit::kTimeBlocks)
      drop_adjacent_rows(plan.folds.back(), data.X.rows() / (2 * group_count));
  }
  return plan;
}

}  // namespace difftree::detail
