#pragma once

// Training rows in the layout of the lane kernels.

#include <vector>

#include "kernels/lanes.hpp"
#include "training/data/standardization.hpp"

namespace difftree::detail {

/// Up to Lane::kCapacity equations: f(x) = y if `sides` is 1, and f(x) - f(x') = y if it is 2.
/// Known gradients enter as central differences, which unlike the slope at a point depend
/// continuously on the position of a kink.
struct Batch {
  std::size_t rows = 0;
  std::size_t length = 0;  ///< `rows`, padded with rows of weight 0.
  std::size_t sides = 1;
  std::vector<Lane> inputs;   ///< (sides * q,)
  std::vector<Lane> targets;  ///< (m,)
  Lane root_weights{};        ///< Each error is multiplied by this before it is squared.
};

struct Batches {
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  std::vector<Batch> list;  ///< Values first, then differences.

  /// The equations for each output.
  std::size_t count_equations() const;
  /// The points at which one pass evaluates the network, padding included.
  std::size_t count_points() const;
};

/// From rows [first, min(end, rows.size())).
Batches make_batches(const ScaledRows& rows, double jacobian_weight, std::size_t first,
                     std::size_t end);

}  // namespace difftree::detail
