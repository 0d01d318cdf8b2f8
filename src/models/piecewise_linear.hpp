#pragma once

// A smoothed network as a plain one: each band's parabola is replaced by its interpolant through
// K + 1 equally spaced points, which is a sum of K + 1 plain hinges.

#include <cstdint>

#include "difftree/model_parts.hpp"

namespace difftree::detail {

/// At every x, -under <= piecewise-linear network - smoothed network <= over.
struct InterpolationError {
  Vector over;   ///< (outputs,)
  Vector under;  ///< (outputs,)
};

/// A unit with a band becomes `segments` + 1 consecutive units, by rising breakpoint; the others
/// are kept. Throws InvalidInput if `segments` < 1 or the result would pass the size limits.
ReluNetwork make_piecewise_linear(const ReluNetwork& network, std::int64_t segments);

/// Zero for a network without bands. It falls as 1 / segments^2.
InterpolationError bound_interpolation_error(const ReluNetwork& network, std::int64_t segments);

}  // namespace difftree::detail
