#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/control.hpp"
#include "difftree/dataset.hpp"
#include "difftree/model.hpp"

namespace difftree {

/// A measure of how rough a function is.
enum class Penalty {
  h1,  ///< The integral of the squared slope.
  h2,  ///< The integral of the squared second derivative, by differences of neighbouring slopes.
  tv,  ///< Total variation: the integral of the absolute slope.
};

/// From "h1", "h2" or "tv".
Penalty penalty_from_name(std::string_view name);
std::string_view penalty_name(Penalty penalty);

struct SmootherOptions {
  static constexpr std::int64_t kMostKnots = 1'000'000;

  Penalty penalty = Penalty::h1;
  /// Positive, in the user's units. If absent, ten-fold cross-validation chooses it for each
  /// output, and the curve then does not depend on the units of x or y.
  std::optional<double> weight;
  std::int64_t n_knots = 200;  ///< Equally spaced, from one end of `bounds` to the other.
  Bounds bounds;               ///< Must hold every row; by default their range.
  /// Hold throughout the training box, such as "dB/dT >= 0"; see docs/constraints.md.
  std::vector<std::string> constraints;
};

/// For one input, the continuous piecewise linear f that minimises
///
///     sum of sample_weight * (y - f(x))^2  +  weight * penalty(f)
///
/// for each output, in time linear in the rows and the knots. Beyond the outer knots f is constant,
/// or straight under `h2`. FitFindings::smoother_weights holds the weights used, and `held_out` the
/// cross-validated errors.
Model fit_smoother(const Dataset& data, const SmootherOptions& options = {},
                   const Control& control = {});

}  // namespace difftree
