#pragma once

// How much each output depends on each input, so that no figure mixes the units of two inputs.

#include <cstdint>
#include <optional>
#include <string>

#include "difftree/bounds.hpp"
#include "difftree/control.hpp"
#include "difftree/model.hpp"

namespace difftree {

struct SensitivityOptions {
  Bounds bounds;
  std::int64_t samples = 16'384;           ///< The number of points in the estimates.
  std::optional<std::uint64_t> seed = 0U;  ///< Seeds those points; nullopt uses entropy.
};

/// Each matrix is (m, p), and 0 for an input that the bounds fix. The inputs are independent and
/// uniform over the box, its whole numbers or its levels. A slope is in units of the output per
/// unit of the input, and excludes jumps. For an integer input it is the change over a step of 1,
/// and for a categorical input the difference between two distinct levels.
struct Sensitivity {
  Matrix max_slope;  ///< The largest magnitude in the sample: a lower bound.
  Matrix mean_squared_slope;
  /// The fraction of the output's variance that involves the input, interactions and jumps
  /// included. A row sums to 1 without interactions, and to more with them.
  Matrix total_sobol_index;
};

/// For every regressor, by quasi-Monte Carlo. The result does not depend on the thread count.
Sensitivity compute_sensitivity(const Model& model, const SensitivityOptions& options = {},
                                const Control& control = {});

/// One table for each output, with the inputs by descending total Sobol index.
std::string describe(const Model& model, const Sensitivity& sensitivity);

}  // namespace difftree
