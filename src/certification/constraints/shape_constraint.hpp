#pragma once

// The constraints of verify_constraints and of constrained fits, on features x and outputs y.

#include <span>
#include <string>
#include <vector>

#include "base/vectors.hpp"
#include "difftree/model.hpp"

namespace difftree::detail {

enum class ShapeKind {
  value,      ///< outputs . y + inputs . x <= limit
  slope,      ///< The derivative of outputs . y along the direction `inputs` is at most `limit`.
  curvature,  ///< outputs . y is convex. `inputs` is zero.
};

/// One side of a user's constraint.
struct ShapeConstraint {
  ShapeKind kind = ShapeKind::value;
  Vector outputs;  ///< (m,)
  Vector inputs;   ///< (p,)
  double limit = 0.0;
  bool is_equality = false;  ///< The opposite side is also required.
  std::size_t source = 0;    ///< The index of the user's text.
};

/// Where a constraint fails.
struct ShapeViolation {
  double excess = -kInfinity;
  Vector point;
  Vector direction;      ///< Of the slope, or of the chord. Empty for a value.
  bool is_jump = false;  ///< `excess` is then the size of a discontinuity.
};

/// The largest excess that counts as round-off.
struct ShapeTolerance {
  double value = 0.0;
  double change = 0.0;  ///< For a slope, multiplied by the length of the box along it.
};

/// Reads only the names and the indicator groups of `model`, whose categories must be expanded.
std::vector<ShapeConstraint> parse_shape_constraints(const Model& model,
                                                     std::span<const std::string> texts);

/// The indices of the entries that are not 0.
std::vector<std::size_t> list_nonzero_indices(VectorView values);

/// The quoted texts of `constraints`, each once.
std::string quote_constraints(std::span<const ShapeConstraint> constraints,
                              std::span<const std::string> texts);

}  // namespace difftree::detail
