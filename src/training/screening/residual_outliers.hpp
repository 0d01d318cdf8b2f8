#pragma once

// Finding outputs that contradict a regression on the neighbouring rows.

#include <vector>

#include "base/monitor.hpp"
#include "training/screening/column_view.hpp"

namespace difftree::detail {

struct ResidualOutlier {
  std::size_t row = 0;
  std::size_t output_index = 0;
  double expected_value = 0.0;  ///< What the neighbouring rows predict.
};

/// The cells of `y`, among `rows`, whose leave-one-out residual is large against the output's
/// spread, the neighbours' residuals and the tail of the table's residuals, and that no nearby row
/// confirms. docs/data-screening.md describes the tests.
std::vector<ResidualOutlier> find_residual_outliers(MatrixView X, MatrixView y, RowSpan rows,
                                                    Monitor& monitor);

}  // namespace difftree::detail
