#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "difftree/input_schema.hpp"
#include "difftree/matrix.hpp"

namespace difftree {

/// Views of the rows to fit, in the user's units; n rows, p inputs, m outputs.
struct Dataset {
  MatrixView X;  ///< (n, p)
  MatrixView y;  ///< (n, m). For a classifier, one column of class indices.
  /// Optional, (n, m * p): column k * p + j is the derivative of output k along input j.
  MatrixView dydx;
  VectorView weights;                     ///< Optional, (n,), not negative.
  std::vector<std::string> input_names;   ///< Optional; x0, x1, ... otherwise.
  std::vector<std::string> output_names;  ///< Optional; y0, y1, ... otherwise.
  /// Recorded in the model: Python then returns (n,) where it would return (n, 1).
  bool vector_target = true;
  /// Whether regressors leave out the rows that hold a sentinel or a gross outlier.
  bool exclude_outliers = true;
  std::vector<std::size_t> keep_rows;  ///< Indices of rows that are never left out as outliers.
  /// Optional, (n,): rows with equal labels are held out together, as for batches or campaigns.
  /// Without labels, replicates, blocks of time and factor levels are detected from the rows.
  std::span<const std::int64_t> groups;
  /// The columns of X that hold level indices, ascending.
  std::vector<CategoricalInput> categoricals;
  /// The indices of the integer columns of X. If absent, fit_surrogate infers them.
  std::optional<std::vector<std::size_t>> integers;
  /// Set by the library once it has replaced `categoricals` by indicator columns.
  std::vector<IndicatorGroup> indicator_groups;
};

}  // namespace difftree
