#pragma once

// Seminorms and weak derivatives of a regression model over a box, in the user's units. Inputs that
// the box fixes are left out of gradients and integrals.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "difftree/control.hpp"
#include "difftree/model.hpp"

namespace difftree {

/// The derivative along one input: a function that is affine on each of k + 1 pieces, plus a point
/// mass at each jump.
struct WeakDerivative {
  std::size_t input = 0;  ///< The index of the only free input.
  Vector edges;           ///< (k + 2,), ascending: the box's ends around the breakpoints.
  Matrix slopes;          ///< (k + 1, m): the derivative in the middle of each piece.
  Matrix curvatures;      ///< (k + 1, m): its rate of change, which is 0 unless the model is C1.
  Matrix jumps;           ///< (k, m): the value just right of a breakpoint, minus that just left.

  /// (k,): where some output's slope, curvature or value changes abruptly.
  VectorView breakpoints() const { return VectorView(edges).subspan(1, edges.size() - 2); }
};

/// Exact, for a crisp model and a box that leaves exactly one input free.
WeakDerivative weak_derivative(const Model& model, const Bounds& bounds = {},
                               const Control& control = {});

struct SeminormOptions {
  Bounds bounds;
  std::int64_t samples = 65'536;           ///< The number of points in an estimate.
  std::optional<std::uint64_t> seed = 0U;  ///< Seeds those points; nullopt uses entropy.
};

/// Each vector is (m,), and gradients are measured in the 2-norm.
struct Seminorms {
  Vector h1;  ///< The root of the integral of |gradient|^2; infinite where there is a jump.
  Vector total_variation;  ///< The integral of |gradient|, plus that of |jump| over each facet.
  Vector max_slope;        ///< The largest |gradient| between jumps.
  Vector max_jump;         ///< Always exact.

  bool exact = true;  ///< If not, `h1` and `total_variation` are estimates.
  Vector h1_error;    ///< Standard errors; 0 if exact.
  Vector total_variation_error;
  bool max_slope_exact = true;  ///< If not, it is the maximum over the sample: a lower bound.
};

/// Exact for piecewise-affine models with up to three free inputs, for C1 models with one, and for
/// axis-aligned trees of constants with any number. Otherwise an estimate.
Seminorms seminorms(const Model& model, const SeminormOptions& options = {},
                    const Control& control = {});

}  // namespace difftree
