#pragma once

// First-order training: gradient descent and Adam.

#include <cstdint>

#include "base/monitor.hpp"
#include "training/data/standardization.hpp"
#include "training/network/net.hpp"

namespace difftree::detail {

struct FirstOrderOptions {
  std::int64_t steps = 0;  ///< For Adam, 0 derives it from the row and weight counts.
  double rate = 0.01;
  double jacobian_weight = 1.0;
  Deadline deadline{std::nullopt};  ///< Adam stops at its next validation after this.
};

/// Full-batch steps on the mean over rows of the squared error, from the weights that `net` has.
/// Returns false, leaving the weights unspecified, if they diverge.
[[nodiscard]] bool train_by_gradient_descent(Net& net, const ScaledRows& rows,
                                             const FirstOrderOptions& options, Monitor& monitor);

/// Minibatch steps with a decaying learning rate, from random weights and with the bands of `net`.
/// Returns the weights with the least error on the last tenth of the rows, which are held out.
void train_by_adam(Net& net, const ScaledRows& rows, const FirstOrderOptions& options,
                   Random& random, Monitor& monitor);

}  // namespace difftree::detail
