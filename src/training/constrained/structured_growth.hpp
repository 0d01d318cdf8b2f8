#pragma once

// Greedy growth of a network under a UnitStructure.

#include <vector>

#include "training/constrained/constrained_trainer.hpp"

namespace difftree::detail {

struct StructuredNet {
  Net net;
  UnitStructure structure;
};

/// Adds units, up to `widths` in each layer, and trains all weights, until the loss is negligible
/// or the deadline passes.
StructuredNet grow_structured_network(StructuredNet start, const std::vector<std::size_t>& widths,
                                      ConstrainedTrainer& trainer, const Deadline& deadline,
                                      Random& random);

}  // namespace difftree::detail
