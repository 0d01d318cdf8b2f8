#pragma once

#include <functional>

#include "geometry/data_domain/box_coordinates.hpp"

namespace difftree::detail {

/// The distance from a face to the outermost row, as a fraction of the box's width along its
/// normal. It gives rows that lie exactly on a plane a slab that is wider than solvers' tolerances.
inline constexpr double kFaceMargin = 1e-5;

/// Calls `visit` with consecutive blocks of `rows`, in box coordinates.
void for_each_point_block(MatrixView X, const RowIndices& rows, const BoxCoordinates& coordinates,
                          const std::function<void(const Matrix&)>& visit);

/// Half-spaces in box coordinates that contain all `rows` of X: a slab around each linear equality,
/// and cuts that remove parts of the box that a uniform design of the same size would have reached.
/// `sample` (n, q) holds distinct points of those rows. A space-filling design has none.
HalfSpaces find_convex_cuts(MatrixView X, const RowIndices& rows, const BoxCoordinates& coordinates,
                            const Matrix& sample);

}  // namespace difftree::detail
