#pragma once

// Bounds on outputs as one more unit each: max(y, L) = L + max(0, y - L). A clamp changes the
// outputs only where they violate the bound.

#include <span>
#include <vector>

#include "base/monitor.hpp"
#include "training/constrained/scaled_constraints.hpp"

namespace difftree::detail {

struct OutputClamp {
  ShapeConstraint bound;
  /// Meets the bound by moving along this combination of outputs, which keeps the equalities and
  /// the earlier clamps.
  Vector direction;
};

struct ClampPlan {
  std::vector<OutputClamp> clamps;
  std::vector<ShapeConstraint> remaining;  ///< The constraints to impose before the clamps.
};

/// Selects the bounds whose clamps, at most `max_count` in all, preserve the other constraints.
ClampPlan plan_clamps(std::span<const ShapeConstraint> constraints, std::size_t max_count);

/// Appends a layer for each clamp, unless a short search proves its bound.
void append_clamps(ReluNetwork& network, std::span<const OutputClamp> clamps,
                   const ConstraintSpace& space, Monitor& monitor);

}  // namespace difftree::detail
