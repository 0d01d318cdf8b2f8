#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "difftree/control.hpp"
#include "difftree/dataset.hpp"
#include "difftree/model.hpp"

namespace difftree {

struct SurrogateOptions {
  /// The most leaves, or ReLU units, that the model may have. 0 gives an affine model.
  std::int64_t binaries = 32;
  /// Weight of the squared error in `dydx` beside that in y, both standardised.
  double jacobian_weight = 1.0;
  std::optional<std::uint64_t> random_state;
  /// Hold throughout the training box, such as "dB/dT >= 0"; see docs/constraints.md.
  std::vector<std::string> constraints;
  /// Seconds after which the search returns its best model so far, and sets
  /// FitFindings::reached_time_limit. Screening, the data domain and intervals are never cut short.
  std::optional<double> time_limit;
};

/// The most accurate piecewise-affine model within the budget: a tree, a hinge model or a ReLU
/// network, judged on held-out rows. `FitReport::candidates` lists what was compared, and
/// `FitReport::held_out` has the winner's errors unless there was only one row.
Model fit_surrogate(const Dataset& data, const SurrogateOptions& options = {},
                    const Control& control = {});

/// The size of a crisp model in a MILP: its distinct hinges and ReLU units where that form covers
/// every output, and otherwise its leaves. Throws WrongModelKind for a model that is not crisp.
std::int64_t count_binaries(const Model& model);

}  // namespace difftree
