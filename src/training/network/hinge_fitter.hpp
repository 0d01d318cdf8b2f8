#pragma once

// Fits a HingeForm to standardised rows, for tied continuous hardening.

#include <cstdint>

#include "base/monitor.hpp"
#include "difftree/model.hpp"
#include "training/data/standardization.hpp"

namespace difftree::detail {

struct HingeFitOptions {
  std::size_t hinges = 8;
  /// Optional initial hyperplanes, (hinges, q) and (hinges,). They are compared with a fit from
  /// scratch.
  Matrix start_W;
  Vector start_b;
  /// The iteration limit of each optimiser run. With 0 the initial hyperplanes are fixed, and only
  /// the coefficients and bands are fitted.
  std::int64_t iterations = 50;
  /// On the hinge coefficients, for unit normals, relative to the summed squared error. The fitter
  /// adds a weight decay that it estimates from the noise.
  double ridge = 0.0;
  bool polish_only =
      false;            ///< Optimises the initial hyperplanes locally, with no structure search.
  bool smooth = false;  ///< C1, with one band for each hinge and output.
  double band_lo = 0.05;
  double band_hi = 3.0;
  double jacobian_weight = 1.0;
  std::uint64_t seed = 0;
};

/// Fits every column of rows.y, on the q inputs of `rows`. The result lists outputs 0 to m - 1 and
/// has exactly `hinges` rows; a hinge that was not needed has coefficients of 0. Each row of W has
/// length 1, unless q is 0 or it is a zero row that `iterations = 0` kept.
HingeForm fit_hinge_form(const ScaledRows& rows, const HingeFitOptions& options, Monitor& monitor);

/// The same function, in the same units, with one output for each of form.outputs. A C0 form gives
/// one unit per hinge, and a C1 form one per output and hinge: unit k * hinges + d.
ReluNetwork to_network(const HingeForm& form);

}  // namespace difftree::detail
