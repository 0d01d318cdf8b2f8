#pragma once

// Limited-memory BFGS (Nocedal and Wright, Numerical Optimization, algorithm 7.4).

#include <cstddef>
#include <functional>

#include "difftree/matrix.hpp"

namespace difftree::detail {

/// Returns the value at x and overwrites `gradient`. A value that is not finite shortens the step.
using SmoothObjective = std::function<double(VectorView x, VectorSpan gradient)>;

struct LbfgsOptions {
  int max_evaluations = 100;
  std::size_t memory = 10;  ///< Pairs of steps and gradient changes that are kept.
  double first_step = 1.0;  ///< The largest change of any variable in the first trial step.
  double max_step = 1e100;  ///< The same for every later step.
  /// Stop once two steps in a row each decrease the value by less than this fraction of |value|.
  double tolerance = 1e-9;
};

struct LbfgsSummary {
  double value = 0.0;
  int evaluations = 0;
  bool converged = false;  ///< False if `max_evaluations` was reached.
};

/// Minimises from x, which ends at the last accepted point, which need not be the last evaluated.
LbfgsSummary minimize_lbfgs(const SmoothObjective& objective, VectorSpan x,
                            const LbfgsOptions& options = {});

}  // namespace difftree::detail
