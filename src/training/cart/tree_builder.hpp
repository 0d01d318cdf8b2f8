#pragma once

#include <vector>

#include "base/monitor.hpp"
#include "difftree/model_parts.hpp"
#include "training/cart/sorted_column.hpp"

namespace difftree::detail {

struct CartProblem {
  MatrixView X;
  Matrix y;                         ///< (n, m), in the user's units.
  Vector weights;                   ///< (n,), at most 1; or empty.
  std::vector<std::size_t> inputs;  ///< The input of each sorted column.
  std::size_t depth = 0;
  std::size_t min_leaf_rows = 1;
};

/// Grows a tree on the rows that `columns` lists. There is at least one column, and each lists the
/// same rows.
AffineTree grow_cart(const CartProblem& problem, std::vector<SortedColumn> columns,
                     Monitor& monitor, std::string_view stage);

}  // namespace difftree::detail
