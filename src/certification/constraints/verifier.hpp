#pragma once

// verify_constraints for a model whose categories are expanded.

#include <span>
#include <string>

#include "base/monitor.hpp"
#include "certification/constraints/constraint_space.hpp"
#include "certification/constraints/shape_constraint.hpp"
#include "difftree/verify.hpp"

namespace difftree::detail {

/// `texts` are those that `constraints` were parsed from. The points of the result hold features.
Verification verify_shape_constraints(const Model& model,
                                      std::span<const ShapeConstraint> constraints,
                                      std::span<const std::string> texts,
                                      const ConstraintSpace& space, const Deadline& deadline,
                                      Monitor& monitor);

}  // namespace difftree::detail
