#pragma once

#include <cmath>

#include "difftree/input_schema.hpp"

namespace difftree::detail {

inline bool is_level_index(const CategoricalInput& input, double value) {
  return value >= 0 && value < static_cast<double>(input.levels.size()) &&
         value == std::floor(value);
}

/// Throws InvalidInput, naming the row and the input, if a categorical cell of X (n, p) is not the
/// index of a level.
void check_level_indices(const InputSchema& inputs, MatrixView X);

}  // namespace difftree::detail
