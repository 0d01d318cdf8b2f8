#pragma once

// A quadratic bound on a network's derivatives, for any phases of a zonotope's unstable units.
//
// Along a direction of the inputs, let t be the derivatives of the variables and dz that of a
// unit's preactivation. The unit's t lies between -slope * dz and (1 - slope) * dz, so
//     m * (t + slope * dz) * ((1 - slope) * dz - t) >= 0
// for any multiplier m >= 0. The sum of these terms and the outputs' squared derivatives is a
// quadratic form in t. Maximising it over the units' t, from the last layer to the first, is a
// Cholesky factorisation, and leaves a quadratic form in the direction.

#include "kernels/zonotope.hpp"

namespace difftree::detail {

/// The arrays are aligned.
struct TangentEllipsoid {
  /// (output_count + 2 * variables + kUnitBlockSize, stride). The caller fills one row for each
  /// output with its coefficients; the quadratic form is the Gram matrix of the rows.
  float* factors = nullptr;
  std::size_t output_count = 0;
  /// (variables + kUnitBlockSize, stride). Its first rows receive the form in the inputs'
  /// variables.
  float* form = nullptr;
  /// (variables, kMaxLanes): sample directions for the inputs, and phases of 0 or 1 for the units.
  /// They affect only how tight the bound is.
  const float* samples = nullptr;
  /// Each multiplier exceeds by this fraction the one that is factorised, which absorbs round-off.
  float margin = 0;
  /// Receives, for each unit's variable, an estimate of its contribution to the bound.
  float* sensitivities = nullptr;
  float* workspace = nullptr;  ///< (3, stride)
};

struct TangentEllipsoidKernels {
  /// The result is not finite after an overflow.
  void (*eliminate_units)(const ZonotopeView& zonotope, const TangentEllipsoid& ellipsoid);

  template <Target>
  static const TangentEllipsoidKernels& on();
};

}  // namespace difftree::detail
