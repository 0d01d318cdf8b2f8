#pragma once

// Convexity of a network's first output within a region.
//
// Around a point with the activation pattern s, the output exceeds that pattern's affine function
// by the sum over units of adjoint * (max(0, z) - s z). Each bracket is non-negative, so the output
// is convex unless a unit with a negative adjoint has its kink in the region.

#include <vector>

#include "certification/constraints/shape_constraint.hpp"
#include "certification/lipschitz/jacobian_bounds.hpp"

namespace difftree::detail {

/// Per value, the range of the output's derivative with respect to it.
Box compute_adjoint_ranges(const FlatNetwork& network, const SlopeRanges& slopes);

/// The units that may bend the output downwards by more than `tolerance` in the closed region.
std::vector<std::size_t> list_concave_units(const FlatNetwork& network, const Region& region,
                                            const Box& adjoints, double tolerance);

/// The largest downward bend on the boundary of a region, or within its smoothing bands. No unit
/// may change its regime in the region, whose faces are `rows` and which contains `centre`. The
/// excess is the loss of slope times the length of the box.
ShapeViolation find_concave_bend(const FlatNetwork& network, const Region& region,
                                 const HalfSpaces& rows, VectorView centre,
                                 std::span<const std::size_t> concave_units);

}  // namespace difftree::detail
