#pragma once

// The indicators of categorical inputs among the columns of a fit.

#include <span>
#include <vector>

#include "difftree/input_schema.hpp"

namespace difftree::detail {

/// `columns` without the members of `groups`.
std::vector<std::size_t> remove_indicators(std::vector<std::size_t> columns,
                                           std::span<const IndicatorGroup> groups);

/// The runs of two or more two-valued columns of X of which exactly one has its higher value in
/// every row. It finds them after any increasing rescaling, and in a table encoded by hand.
std::vector<IndicatorGroup> find_indicator_groups(MatrixView X);

}  // namespace difftree::detail
