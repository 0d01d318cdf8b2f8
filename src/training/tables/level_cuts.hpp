#pragma once

#include "difftree/input_schema.hpp"
#include "geometry/data_domain/box_coordinates.hpp"

namespace difftree::detail {

/// Half-spaces over the features that contain the `rows` of X (n, p), and exclude: a level without
/// rows; the values of a numeric input that a level's rows avoid more than chance allows; and pairs
/// of levels whose separate effects the rows cannot determine. Other unobserved combinations of
/// levels remain.
HalfSpaces find_level_cuts(const InputSchema& inputs, MatrixView X, const RowIndices& rows);

}  // namespace difftree::detail
