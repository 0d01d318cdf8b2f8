#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "difftree/matrix.hpp"

namespace difftree::detail {

struct RankedRow {
  std::uint32_t row;
  std::uint32_t rank;  ///< Equal for equal values, and larger for a larger one.
};
using SortedColumn = std::vector<RankedRow>;

/// `rows` in ascending order of their entry in `column` (n, 1), which lies in [lo, hi] with lo <
/// hi. Rows with equal values keep their order.
SortedColumn sort_column(MatrixView column, std::span<const std::uint32_t> rows, double lo,
                         double hi);

}  // namespace difftree::detail
