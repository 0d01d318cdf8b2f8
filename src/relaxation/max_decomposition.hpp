#pragma once

// Proves that a form of a network's values is convex or concave, whatever the signs of the weights.
//
// Each unit has a convex basis function b. If its preactivation is P b - N b + a, with non-negative
// P and N on the earlier basis functions and an affine a, then its own is
//     max(P b + a, N b) = the unit's output + N b.
// A maximum increases with its arguments, so a form with non-negative coefficients in this basis is
// convex, and does not decrease if a unit's output is raised above max(0, preactivation). That
// makes the LP relaxation exact for minimising it. The same holds for smoothed units.

#include <vector>

#include "difftree/bounds.hpp"
#include "relaxation/flat_network.hpp"

namespace difftree::detail {

class MaxDecomposition {
 public:
  /// Refers to `network`.
  explicit MaxDecomposition(const FlatNetwork& network);

  /// For each unit, a range that contains 0 and the derivative of `form` with respect to the unit's
  /// output, under any activation pattern. `form` is convex if every lower bound is 0, and concave
  /// if every upper bound is.
  Box bound_adjoints(const AffineFormView& form) const;

 private:
  Vector compute_coefficients(const AffineFormView& form) const;

  const FlatNetwork& network_;
  // For each unit, P - N, and the weights of N b on the earlier units' outputs. Both are empty if
  // there are too many units; the basis is then the outputs themselves.
  std::vector<Vector> coefficients_;
  std::vector<Vector> offsets_;
};

}  // namespace difftree::detail
