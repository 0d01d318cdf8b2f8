#pragma once

// Imposes constraints on a network, by constraint generation.
//
// Each round trains the weights on the cuts found so far, fits the output layer to satisfy them
// exactly, and searches for violations within a node budget. What the search cannot exclude is
// removed by an affine correction, so every round ends with a proven network.

#include <cstdint>
#include <vector>

#include "base/monitor.hpp"
#include "training/constrained/scaled_constraints.hpp"
#include "training/data/standardization.hpp"
#include "training/distillation/smooth_regressor.hpp"
#include "training/network/net.hpp"

namespace difftree::detail {

struct ProjectionOptions {
  /// The most units in each layer, if units may be added and removed; otherwise empty.
  std::vector<std::size_t> widths;
  bool trains_hidden_layers = true;
  /// The network's own mean squared error, summed over the outputs. Changes far below it are not
  /// worth more rounds.
  double reference_error = 0.0;
  /// The regressor from which the network was distilled, or null.
  const SmoothRegressor* teacher = nullptr;
  /// After it, the network is no longer trained, and only the correction is computed.
  Deadline deadline{std::nullopt};
  std::uint64_t seed = 0;
};

/// The network that obeys the constraints and is nearest to `net`, which has skip connections, in
/// the mean square over inputs distributed like `rows`. Throws InvalidInput if it finds none.
Net project_network(Net net, const ScaledRows& rows, const ScaledConstraints& constraints,
                    const ProjectionOptions& options, Monitor& monitor);

}  // namespace difftree::detail
