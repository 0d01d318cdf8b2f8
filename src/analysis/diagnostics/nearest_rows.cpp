#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/diagnostics.hpp"
#include "difftree/features.hpp"

namespace difftree {

std::vector<std::size_t> find_nearest_rows(const Model& model, MatrixView X, VectorView x,
                                           std::size_t count) {
  const std::size_t p = model.input_count();
  detail::require(X.cols() == p && x.size() == p,
                  "X has {} columns and x has {} entries, but the model has {} inputs", X.cols(),
                  x.size(), p);
  Vector distances(X.rows()), column(X.rows());
  for (std::size_t j = 0; j < p && X.rows() > 0; ++j) {
    X.transposed().copy_row(j, column);
    const auto [lo, hi] = std::ranges::minmax(column);
    if (lo == hi) continue;
    const bool is_categorical = find_categorical(model.inputs, j) != nullptr;
    for (std::size_t i = 0; i < column.size(); ++i) {
      distances[i] += is_categorical ? static_cast<double>(column[i] != x[j])
                                     : detail::square((column[i] - x[j]) / (hi - lo));
    }
  }
  std::vector<std::size_t> rows(X.rows());
  std::iota(rows.begin(), rows.end(), 0);
  const auto end = rows.begin() + static_cast<std::ptrdiff_t>(std::min(count, rows.size()));
  std::ranges::partial_sort(rows, end, {},
                            [&](std::size_t i) { return std::pair(distances[i], i); });
  rows.erase(end, rows.end());
  return rows;
}

}  // namespace difftree
