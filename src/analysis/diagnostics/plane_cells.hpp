#pragma once

#include <vector>

#include "difftree/model.hpp"

namespace difftree::detail {

/// Returns the polygons, each (corners, 2), into which a model's splits or units partition the
/// rectangle that `box` leaves free along inputs `x_input` and `y_input`. Empty if there are more
/// than `max_cell_count`.
std::vector<Matrix> compute_plane_cells(const Model& model, const Box& box, std::size_t x_input,
                                        std::size_t y_input, std::size_t max_cell_count);

}  // namespace difftree::detail
