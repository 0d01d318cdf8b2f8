#pragma once

#include "base/monitor.hpp"
#include "difftree/model.hpp"
#include "geometry/data_domain/box_coordinates.hpp"

namespace difftree::detail {

/// Restricts the data domain of a model of the inputs X (n, p) by its levels, and if runs failed,
/// sets `failure_log_odds` and leaves out where they fail. Unless `has_numeric_domain`, it first
/// estimates the domain of the numeric inputs.
void complete_table_domain(Model& model, MatrixView X, const RowIndices& successful_rows,
                           const RowIndices& failed_rows, bool has_numeric_domain,
                           Monitor& monitor);

}  // namespace difftree::detail
