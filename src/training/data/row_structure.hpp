#pragma once

// Tests of the inputs for the structures that make rows dependent. Each reads the listed rows of X.

#include <span>
#include <vector>

#include "difftree/matrix.hpp"

namespace difftree::detail {

/// If many of the distinct `rows` lie in tight clusters that are far apart, the position in `rows`
/// of the first member of each row's cluster. Otherwise empty.
std::vector<std::size_t> cluster_near_replicates(MatrixView X, std::span<const std::size_t> rows);

/// The number of equal blocks to hold out if `rows` are in time order, else 0. Sorted tables,
/// sweeps and grids are not in time order.
std::size_t count_time_blocks(MatrixView X, std::span<const std::size_t> rows);

struct FactorLevel {
  double value = 0.0;
  std::size_t row_count = 0;
};

/// The distinct values of one input in ascending order; empty if they are too many for a factor.
std::vector<FactorLevel> list_factor_levels(MatrixView X, std::span<const std::size_t> rows,
                                            std::size_t input);

}  // namespace difftree::detail
