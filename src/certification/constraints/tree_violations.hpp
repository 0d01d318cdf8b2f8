#pragma once

// The violations of ShapeConstraints by a crisp tree: within its leaves, and across its facets.

#include <optional>
#include <span>
#include <vector>

#include "base/monitor.hpp"
#include "certification/constraints/shape_constraint.hpp"
#include "geometry/affine_form.hpp"

namespace difftree::detail {

/// A violated inequality that is linear in the coefficients of the leaves. With c(l) the intercept
/// and the slopes of the constraint's sum of outputs in leaf l, it is
///     weights . (c(leaf) - c(other_leaf)) + constant <= 0.
struct TreeViolation {
  ShapeViolation violation;
  std::size_t constraint = 0;
  std::size_t leaf = 0;
  std::optional<std::size_t> other_leaf;
  Vector weights;  ///< (1 + p,)
  double constant = 0.0;
};

/// The worst violation of each constraint in each leaf and on each facet of the box, if it exceeds
/// that constraint's entry in `tolerances`.
std::vector<TreeViolation> find_tree_violations(const AffineTree& tree,
                                                std::span<const ShapeConstraint> constraints,
                                                std::span<const ShapeTolerance> tolerances,
                                                const Box& box, Monitor& monitor);

}  // namespace difftree::detail
