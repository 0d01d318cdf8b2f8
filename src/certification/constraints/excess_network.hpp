#pragma once

// A constraint on a network as a network with one output: the constraint holds iff that output is
// at most 0, has a slope of at most 0 along the constraint's direction, or is convex.

#include <vector>

#include "certification/constraints/shape_constraint.hpp"
#include "relaxation/flat_network.hpp"

namespace difftree::detail {

/// Its output layer reads every value. Trailing layers that it does not read are omitted.
ReluNetwork make_excess_network(const ReluNetwork& network, const ShapeConstraint& constraint);

/// If the output is an affine function plus g(z), for one form z of the earlier values and a
/// piecewise linear g, the two networks in which g is replaced by its least and its largest slope.
/// Every slope of the output lies between theirs. Otherwise nothing.
std::vector<ReluNetwork> linearize_last_layer(const ReluNetwork& network);

/// Fills `tangents`, one per value, with their derivatives along `direction` when the units have
/// the given `slopes`, and `preactivation_tangents` likewise.
void propagate_tangents(const FlatNetwork& network, VectorView slopes, VectorView direction,
                        Vector& tangents, Vector& preactivation_tangents);

}  // namespace difftree::detail
