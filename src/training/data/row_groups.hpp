#pragma once

// Rows that are not independent of each other. A validation split that separates them measures how
// well a model reproduces its training rows, not how well it predicts.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "difftree/dataset.hpp"

namespace difftree::detail {

/// The values of HeldOut::unit.
namespace split_unit {
inline constexpr std::string_view kRows = "rows";
inline constexpr std::string_view kGroups = "groups";
inline constexpr std::string_view kReplicates = "replicates";
inline constexpr std::string_view kTimeBlocks = "time blocks";
inline constexpr std::string_view kFactorLevels = "factor levels";
}  // namespace split_unit

/// A partition of the rows of positive weight.
struct RowGroups {
  std::vector<std::size_t> rows;     ///< Group by group, in the order of their first rows.
  std::vector<std::size_t> offsets;  ///< (size() + 1,): the start of each group in `rows`.
  std::string_view unit = split_unit::kRows;

  std::size_t size() const { return offsets.size() - 1; }
  std::span<const std::size_t> operator[](std::size_t group) const {
    return std::span(rows).subspan(offsets[group], offsets[group + 1] - offsets[group]);
  }
};

/// Groups of rows with equal or nearly equal inputs. Each row is its own group if the rows repeat
/// the points of a small discrete design many times, since new rows then repeat them too.
RowGroups group_replicates(const Dataset& data);

/// The groups that a validation split must not separate: those of `data.groups`, else blocks of
/// time if the rows are a time series, else `replicates`. Throws InvalidInput if `data.groups` has
/// a single label. The time is linear in the size of X.
RowGroups group_dependent_rows(const Dataset& data, RowGroups replicates);

/// A 64-bit hash of one row, which continues from `hash`.
std::uint64_t hash_row(MatrixView values, std::size_t row, std::uint64_t hash);

/// For each key, the index of the first key that equals it. Keys must be well-mixed hashes.
std::vector<std::size_t> find_first_occurrences(std::span<const std::uint64_t> keys);

/// The output function of Steele, Lea and Flood's SplitMix64; a bijection.
inline std::uint64_t mix_bits(std::uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace difftree::detail
