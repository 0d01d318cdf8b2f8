#include "training/data/row_groups.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/text.hpp"
#include "training/data/row_structure.hpp"

namespace difftree::detail {
namespace {

// With fewer rows for each distinct point, a table is not a repeated discrete design.
constexpr std::size_t kMinDesignRepeatCount = 4;
// Holding out one of fewer points than this removes too much to compare models by.
constexpr std::size_t kMinGroupedPointCount = 12;
// Fewer clusters than this are operating regimes, not replicated runs.
constexpr std::size_t kMinClusterCount = 5;

// `leaders[i]` is the position in `rows` of the first member of the group of rows[i].
RowGroups collect_groups(const std::vector<std::size_t>& rows, std::vector<std::size_t> leaders,
                         std::string_view unit) {
  RowGroups groups{std::vector<std::size_t>(rows.size()), {0}, unit};
  std::vector<std::size_t>& group_indices = leaders;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (leaders[i] == i) groups.offsets.push_back(0);
    group_indices[i] = leaders[i] == i ? groups.size() - 1 : group_indices[leaders[i]];
    ++groups.offsets[group_indices[i]];
  }
  std::partial_sum(groups.offsets.begin(), groups.offsets.end(), groups.offsets.begin());
  for (std::size_t i = rows.size(); i-- > 0;)
    groups.rows[--groups.offsets[group_indices[i]]] = rows[i];
  if (groups.size() == rows.size() && unit == split_unit::kReplicates)
    groups.unit = split_unit::kRows;
  return groups;
}

std::vector<std::size_t> list_positive_weight_rows(const Dataset& data) {
  std::vector<std::size_t> rows;
  rows.reserve(data.X.rows());
  for (std::size_t i = 0; i < data.X.rows(); ++i) {
    if (data.weights.empty() || data.weights[i] > 0) rows.push_back(i);
  }
  return rows;
}

bool is_repeated_design(MatrixView X, std::span<const std::size_t> distinct_rows,
                        std::size_t row_count) {
  if (row_count < kMinDesignRepeatCount * distinct_rows.size()) return false;
  if (distinct_rows.size() < kMinGroupedPointCount) return true;
  double combination_count = 1.0;
  for (std::size_t j = 0; j < X.cols(); ++j) {
    const std::size_t level_count = list_factor_levels(X, distinct_rows, j).size();
    if (level_count == 0) return false;
    combination_count *= level_count;
  }
  return 2.0 * distinct_rows.size() >= combination_count;
}

RowGroups group_by_label(const Dataset& data) {
  const std::vector<std::size_t> rows = list_positive_weight_rows(data);
  std::vector<std::uint64_t> keys(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) keys[i] = mix_bits(data.groups[rows[i]]);
  RowGroups groups = collect_groups(rows, find_first_occurrences(keys), split_unit::kGroups);
  require(groups.size() > 1,
          "groups has the same label for all {} rows of positive weight; validation needs at "
          "least 2 groups",
          rows.size());
  return groups;
}

// The first row of each run of consecutive replicates, in table order.
std::vector<std::size_t> list_run_starts(const Dataset& data, const RowGroups& replicates) {
  if (replicates.unit == split_unit::kRows) return replicates.rows;
  std::vector<std::size_t> group_indices(data.X.rows()), starts;
  for (std::size_t group = 0; group < replicates.size(); ++group) {
    for (const std::size_t row : replicates[group]) group_indices[row] = group;
  }
  for (const std::size_t row : list_positive_weight_rows(data)) {
    if (starts.empty() || group_indices[row] != group_indices[starts.back()]) starts.push_back(row);
  }
  return starts;
}

}  // namespace

RowGroups group_replicates(const Dataset& data) {
  const std::vector<std::size_t> rows = list_positive_weight_rows(data);
  std::vector<std::uint64_t> keys(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) keys[i] = hash_row(data.X, rows[i], 0);
  std::vector<std::size_t> leaders = find_first_occurrences(keys), positions, distinct_rows;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (leaders[i] != i) continue;
    positions.push_back(i);
    distinct_rows.push_back(rows[i]);
  }
  if (is_repeated_design(data.X, distinct_rows, rows.size())) {
    std::iota(leaders.begin(), leaders.end(), 0);
    return collect_groups(rows, std::move(leaders), split_unit::kRows);
  }
  const std::vector<std::size_t> clusters = cluster_near_replicates(data.X, distinct_rows);
  std::size_t cluster_count = 0;
  for (std::size_t d = 0; d < clusters.size(); ++d) cluster_count += clusters[d] == d ? 1 : 0;
  if (cluster_count >= kMinClusterCount) {
    for (std::size_t d = 0; d < clusters.size(); ++d)
      leaders[positions[d]] = positions[clusters[d]];
    for (std::size_t& leader : leaders) leader = leaders[leader];
  }
  return collect_groups(rows, std::move(leaders), split_unit::kReplicates);
}

RowGroups group_dependent_rows(const Dataset& data, RowGroups replicates) {
  if (!data.groups.empty()) return group_by_label(data);
  const std::vector<std::size_t> run_starts = list_run_starts(data, replicates);
  const std::size_t block_count = count_time_blocks(data.X, run_starts);
  if (block_count == 0) return replicates;
  RowGroups blocks{list_positive_weight_rows(data), {}, split_unit::kTimeBlocks};
  for (std::size_t block = 0; block < block_count; ++block) {
    const std::size_t first_row = run_starts[block * run_starts.size() / block_count];
    blocks.offsets.push_back(std::ranges::lower_bound(blocks.rows, first_row) -
                             blocks.rows.begin());
  }
  blocks.offsets.push_back(blocks.rows.size());
  return blocks;
}

std::uint64_t hash_row(MatrixView values, std::size_t row, std::uint64_t hash) {
  for (std::size_t j = 0; j < values.cols(); ++j) {
    // Adding 0 turns -0 into +0.
    hash = mix_bits(hash ^ std::bit_cast<std::uint64_t>(values(row, j) + 0.0));
  }
  return hash;
}

std::vector<std::size_t> find_first_occurrences(std::span<const std::uint64_t> keys) {
  const std::size_t mask = 2 * std::bit_ceil(keys.size()) - 1, empty_slot = keys.size();
  std::vector<std::size_t> slots(mask + 1, empty_slot), first_indices(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    std::size_t slot = keys[i] & mask;
    while (slots[slot] != empty_slot && keys[slots[slot]] != keys[i]) slot = (slot + 1) & mask;
    if (slots[slot] == empty_slot) slots[slot] = i;
    first_indices[i] = slots[slot];
  }
  return first_indices;
}

}  // namespace difftree::detail
