// A radix sort on values rounded to a grid does nearly all the work; only rows that share a grid
// cell are compared.

#include "training/cart/sorted_column.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace difftree::detail {
namespace {

constexpr int kPasses = 3;

// Stable, by the lowest kPasses * digit_bits bits of `rank`.
void radix_sort(SortedColumn& entries, int digit_bits) {
  const std::uint32_t digits = 1U << digit_bits, mask = digits - 1;
  std::vector<std::uint32_t> counts(kPasses * digits);
  for (const RankedRow entry : entries) {
    for (int pass = 0; pass < kPasses; ++pass) {
      ++counts[pass * digits + ((entry.rank >> (pass * digit_bits)) & mask)];
    }
  }
  SortedColumn moved(entries.size());
  for (int pass = 0; pass < kPasses; ++pass) {
    std::uint32_t* const next = counts.data() + pass * digits;
    std::exclusive_scan(next, next + digits, next, 0U);
    const int shift = pass * digit_bits;
    for (const RankedRow entry : entries) moved[next[(entry.rank >> shift) & mask]++] = entry;
    entries.swap(moved);
  }
}

}  // namespace

SortedColumn sort_column(MatrixView column, std::span<const std::uint32_t> rows, double lo,
                         double hi) {
  // Hundreds of cells for each row, so that few rows share one.
  const int digit_bits =
      std::min(10, (static_cast<int>(std::bit_width(rows.size())) + 11) / kPasses);
  const double cells_per_unit = ((1U << (kPasses * digit_bits)) - 1) / (hi - lo);
  SortedColumn entries(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    entries[i] = {rows[i], static_cast<std::uint32_t>((column(rows[i], 0) - lo) * cells_per_unit)};
  }
  radix_sort(entries, digit_bits);

  std::vector<std::pair<double, std::uint32_t>> cell;
  std::uint32_t rank = 0;
  for (std::size_t first = 0, end = 0; first < entries.size(); first = end) {
    while (end < entries.size() && entries[end].rank == entries[first].rank) ++end;
    if (end - first == 1) {
      entries[first].rank = ++rank;
      continue;
    }
    cell.resize(end - first);
    for (std::size_t i = first; i < end; ++i) {
      cell[i - first] = {column(entries[i].row, 0), entries[i].row};
    }
    if (!std::ranges::is_sorted(cell)) std::ranges::sort(cell);
    for (std::size_t i = 0; i < cell.size(); ++i) {
      if (i == 0 || cell[i].first != cell[i - 1].first) ++rank;
      entries[first + i] = {cell[i].second, rank};
    }
  }
  return entries;
}

}  // namespace difftree::detail
