#pragma once

// Constraints in the units of ScaledRows: on the q varying inputs and the m outputs, standardised.

#include <span>
#include <string>
#include <vector>

#include "certification/constraints/constraint_space.hpp"
#include "certification/constraints/shape_constraint.hpp"

namespace difftree::detail {

struct ScaledConstraints {
  /// `outputs`, and the direction of a slope, have length 1.
  std::vector<ShapeConstraint> list;
  ConstraintSpace space;
  std::span<const std::string> texts;  ///< Indexed by ShapeConstraint::source.
};

/// Outputs that constraints couple, directly or through other outputs.
struct CoupledOutputs {
  std::vector<std::size_t> outputs;
  std::vector<ShapeConstraint> constraints;  ///< Those on these outputs.
  std::vector<std::size_t> indices;          ///< Of each in the list that was partitioned.
};

/// Omits the slopes along inputs that do not vary.
ScaledConstraints standardize_constraints(std::span<const ShapeConstraint> constraints,
                                          const ConstraintSpace& space,
                                          std::span<const std::string> texts, const Model& model);

/// Omits the outputs that no constraint names.
std::vector<CoupledOutputs> partition_by_outputs(std::span<const ShapeConstraint> constraints);

/// Throws InvalidInput, naming the constraints, if `count` exceeds
/// limits::kConstrainedCoefficients.
void check_coefficient_count(std::size_t count, const CoupledOutputs& coupled,
                             std::span<const std::string> texts);

/// Orthonormal combinations of the equalities on values.
std::vector<ShapeConstraint> orthonormalize_equalities(
    std::span<const ShapeConstraint> constraints);

/// The equivalent constraint, given orthonormal `equalities`, whose outputs are orthogonal to
/// theirs.
ShapeConstraint remove_equality_components(ShapeConstraint constraint,
                                           std::span<const ShapeConstraint> equalities);

/// Whether there is a curvature, or a slope that is bounded on both sides.
bool forbids_jumps(std::span<const ShapeConstraint> constraints);

inline bool is_value_equality(const ShapeConstraint& constraint) {
  return constraint.is_equality && constraint.kind == ShapeKind::value;
}

}  // namespace difftree::detail
