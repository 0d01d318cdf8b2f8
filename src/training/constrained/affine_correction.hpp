#pragma once

// Replaces coupled outputs f by (1 + gain) f + g, with g affine, so that constraints hold which f
// violates by proven amounts. With gain = -1 this finds an affine function that obeys them.

#include <optional>

#include "base/monitor.hpp"
#include "training/constrained/scaled_constraints.hpp"

namespace difftree::detail {

/// The unknowns are the gain, and then the intercept and the q slopes of g for each output. They
/// minimise x' gram x / 2 - right_side' x. `excesses` has an upper bound for each constraint; f
/// must obey equalities and curvatures already. Returns nothing if no correction suffices.
std::optional<Vector> solve_affine_correction(const CoupledOutputs& coupled, VectorView excesses,
                                              const ConstraintSpace& space, Matrix gram,
                                              VectorView right_side, Monitor& monitor);

/// Throws InvalidInput, naming a minimal set of them, if the constraints contradict each other.
void check_consistency(const ScaledConstraints& constraints, Monitor& monitor);

}  // namespace difftree::detail
