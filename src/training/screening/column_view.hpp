#pragma once

#include <span>
#include <vector>

#include "difftree/bounds.hpp"
#include "difftree/matrix.hpp"

namespace difftree::detail {

using RowSpan = std::span<const std::size_t>;

/// One column of a table, restricted to some rows.
struct ColumnView {
  MatrixView table;
  std::size_t column_index = 0;
  RowSpan rows;  ///< Not empty.

  double operator[](std::size_t row) const { return table(row, column_index); }
};

/// The minimum and maximum of each column over `rows`.
Box compute_column_ranges(MatrixView table, RowSpan rows);

/// At most `max_count` of `rows`, spread evenly over them.
std::vector<std::size_t> sample_rows(RowSpan rows, std::size_t max_count);

/// The values of at most `max_count` rows spread over the column, in ascending order.
Vector sample_sorted_values(const ColumnView& column, std::size_t max_count);

}  // namespace difftree::detail
