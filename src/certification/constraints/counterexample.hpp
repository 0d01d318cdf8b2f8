#pragma once

#include "certification/constraints/shape_constraint.hpp"
#include "difftree/verify.hpp"

namespace difftree::detail {

/// The points of `box` around `violation` at which `predict` shows it most clearly. Fills all but
/// Verification::constraint.
Verification make_counterexample(const Model& model, const ShapeConstraint& constraint,
                                 const ShapeViolation& violation, const Box& box);

}  // namespace difftree::detail
