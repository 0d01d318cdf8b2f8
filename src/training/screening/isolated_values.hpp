#pragma once

// Tests on the values of one column, without a regression.

#include <vector>

#include "training/screening/column_view.hpp"

namespace difftree::detail {

/// The rows that hold a conventional code for a missing value, such as -999 or 1e30, that is
/// separated from the other values. `min` and `max` are the column's.
std::vector<std::size_t> find_sentinel_rows(const ColumnView& column, double min, double max,
                                            bool is_input);

/// The rows of an input whose values are beyond a gap that the spacing of the other values does not
/// explain. A repeated value is a level, and an extreme value in `outputs` confirms an extreme
/// input, so such rows are not returned.
std::vector<std::size_t> find_isolated_rows(const ColumnView& column, double min, double max,
                                            MatrixView outputs);

/// Hill's estimate of the tail index (1 for Cauchy, near 0 for bounded values), from the
/// `spacing_count` log spacings that follow index `first` of positive, descending `magnitudes`.
double estimate_tail_index(VectorView magnitudes, std::size_t first, std::size_t spacing_count);

}  // namespace difftree::detail
