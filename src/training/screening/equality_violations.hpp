#pragma once

#include <vector>

#include "training/screening/column_view.hpp"

namespace difftree::detail {

struct EqualityViolation {
  std::size_t row = 0;
  std::size_t input_index = 0;  ///< The input that contributes most to the violation.
};

/// The few of `rows` that violate a linear equality of the inputs that all other rows obey, such as
/// fractions that sum to 1. One such row would widen the data domain across the equality.
std::vector<EqualityViolation> find_equality_violations(MatrixView X, RowSpan rows);

}  // namespace difftree::detail
