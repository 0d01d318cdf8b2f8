#include "training/data/indicator_columns.hpp"

#include <algorithm>
#include <optional>

namespace difftree::detail {
namespace {

// The rows at the higher value of a column, unless it has more than two values.
std::optional<std::vector<std::size_t>> list_indicated_rows(MatrixView X, std::size_t column) {
  double lo = X(0, column), hi = lo;
  for (std::size_t i = 1; i < X.rows(); ++i) {
    const double value = X(i, column);
    if (value == lo || value == hi) continue;
    if (lo < hi) return std::nullopt;
    (value < lo ? lo : hi) = value;
  }
  std::vector<std::size_t> rows;
  for (std::size_t i = 0; i < X.rows() && lo < hi; ++i) {
    if (X(i, column) == hi) rows.push_back(i);
  }
  return rows;
}

// The column count of the group that starts at `first`, or 0. A constant column within it is a
// level that these rows lack.
std::size_t measure_indicator_group(MatrixView X, std::size_t first) {
  std::vector<bool> is_covered(X.rows());
  std::size_t covered_count = 0;
  for (std::size_t column = first; column < X.cols(); ++column) {
    const auto rows = list_indicated_rows(X, column);
    if (!rows || (column == first && rows->empty())) return 0;
    for (const std::size_t row : *rows) {
      if (is_covered[row]) return 0;
      is_covered[row] = true;
    }
    covered_count += rows->size();
    if (covered_count == X.rows()) return column + 1 - first;
  }
  return 0;
}

}  // namespace

std::vector<std::size_t> remove_indicators(std::vector<std::size_t> columns,
                                           std::span<const IndicatorGroup> groups) {
  for (const IndicatorGroup& group : groups) {
    std::erase_if(columns,
                  [&](std::size_t j) { return group.first <= j && j < group.first + group.count; });
  }
  return columns;
}

std::vector<IndicatorGroup> find_indicator_groups(MatrixView X) {
  std::vector<IndicatorGroup> groups;
  for (std::size_t first = 0; first < X.cols() && X.rows() > 0;) {
    const std::size_t count = measure_indicator_group(X, first);
    if (count > 0) groups.push_back({first, count});
    first += std::max<std::size_t>(count, 1);
  }
  return groups;
}

}  // namespace difftree::detail
