#pragma once

// An upper bound on a wide network's Lipschitz constant, without branching.

#include <span>

#include "base/monitor.hpp"
#include "certification/lipschitz/jacobian_bounds.hpp"
#include "difftree/model_parts.hpp"

namespace difftree::detail {

/// The estimated run time of compute_ellipsoid_bound. It is 0 for an unsupported network: one with
/// skip connections or a layer that is too wide.
double estimate_ellipsoid_seconds(const ReluNetwork& network);

/// An upper bound on the 2-norm of the Jacobian in the `free` inputs, for any slopes in the ranges.
/// It iterates until the deadline, and is infinite if no iteration completes.
double compute_ellipsoid_bound(const ReluNetwork& network, std::span<const std::size_t> free,
                               const SlopeRanges& slopes, const Deadline& deadline,
                               Monitor& monitor);

}  // namespace difftree::detail
