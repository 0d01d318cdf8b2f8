#pragma once

// A polytope in local coordinates s >= 0. Each coordinate is the slack of one face where possible,
// so that this face needs no row.

#include <vector>

#include "export/formulation/builder.hpp"
#include "geometry/leaf_cells.hpp"

namespace difftree::detail {

/// Each matrix row is an affine function of s: a constant, then one coefficient per coordinate.
struct LocalCoordinates {
  Vector upper_bounds;  ///< One per coordinate; the faces imply them.
  Matrix faces;         ///< The polytope is where s >= 0 and all of these are <= 0.
  Matrix inputs;        ///< (p, .), in unit coordinates.
  Matrix outputs;       ///< (m, .)
  /// (p,). An input on which no face or output depends has no coordinate. It ranges from its row
  /// of `inputs` to that value plus this width.
  Vector free_widths;
};

/// `shape` must not be empty. `outputs` are affine functions on it.
LocalCoordinates compute_local_coordinates(const CellShape& shape,
                                           const std::vector<UnitForm>& outputs, const Box& box);

}  // namespace difftree::detail
