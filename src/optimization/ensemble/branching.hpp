#pragma once

#include <optional>

#include "optimization/ensemble/message_passing.hpp"

namespace difftree::detail {

/// Two boxes that together cover the remaining cells of a node.
struct BoxPair {
  Box preferred;
  Box other;
};

/// The bin with the best potential on each axis.
std::vector<std::size_t> find_best_bins(const FactorGraph& graph, VectorView potentials);

/// Splits the axis on which the trees disagree most among the bins whose `potentials` are within
/// about `gap` of the best. Returns nullopt if only one cell remains.
std::optional<BoxPair> split_bins(const EnsembleStructure& structure, const FactorGraph& graph,
                                  const Lagrangian& lagrangian, VectorView potentials, double gap,
                                  const Box& box);

}  // namespace difftree::detail
