#include "training/screening/column_view.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "base/vectors.hpp"

namespace difftree::detail {

Box compute_column_ranges(MatrixView table, RowSpan rows) {
  Box ranges{Vector(table.cols(), kInfinity), Vector(table.cols(), -kInfinity)};
  for (const std::size_t row : rows) {
    for (std::size_t j = 0; j < table.cols(); ++j) {
      ranges.lo[j] = std::min(ranges.lo[j], table(row, j));
      ranges.hi[j] = std::max(ranges.hi[j], table(row, j));
    }
  }
  return ranges;
}

std::vector<std::size_t> sample_rows(RowSpan rows, std::size_t max_count) {
  const std::size_t count = std::min(rows.size(), max_count);
  Random random(0);  // One random row per stratum: a fixed stride would alias with a grid design.
  std::vector<std::size_t> sample(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = i * rows.size() / count, end = (i + 1) * rows.size() / count;
    sample[i] = rows[first + random.draw_index(end - first)];
  }
  return sample;
}

Vector sample_sorted_values(const ColumnView& column, std::size_t max_count) {
  Vector values;
  for (const std::size_t row : sample_rows(column.rows, max_count)) values.push_back(column[row]);
  std::ranges::sort(values);
  return values;
}

}  // namespace difftree::detail
