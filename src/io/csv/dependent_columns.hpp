#pragma once

#include <optional>
#include <span>

#include "base/monitor.hpp"
#include "difftree/matrix.hpp"

namespace difftree::detail {

/// A column with fewer distinct values is not tested for dependence.
inline constexpr std::size_t kMinDistinctCountForDependence = 20;

/// Returns the index of the last of `columns`, each (n, 1), that is a function of the others, as an
/// output of a simulator is. Correlated columns, the fractions of a mixture and factors with few
/// levels are not reported. The test uses a sample of the rows and, in a wide table, only the last
/// columns.
std::optional<std::size_t> find_dependent_column(std::span<const MatrixView> columns,
                                                 Monitor& monitor);

}  // namespace difftree::detail
