#pragma once

// Adding and removing hidden units.

#include <vector>

#include "base/monitor.hpp"
#include "base/random.hpp"
#include "training/network/batches.hpp"
#include "training/network/net.hpp"

namespace difftree::detail {

/// Appends `count` units to a hidden layer, selected greedily from random candidates by the
/// decrease of the squared error if only the output layer read them. Their pre-activations have a
/// standard deviation of 1, their bands are `band`, and their outgoing weights are 0. If the output
/// layer does not read `layer`, the units are random.
Net add_units(const Net& net, std::size_t layer, std::size_t count, double band,
              const Batches& batches, Random& random, Monitor* monitor = nullptr);

struct Removal {
  std::size_t layer = 0;
  std::size_t unit = 0;
  double cost = 0.0;  ///< The predicted increase of the objective.
};

/// Every hidden unit, in ascending order of its removal cost when the other weights compensate:
/// Hassibi and Stork's optimal brain surgeon, applied to whole units. `inverse_root` is that of the
/// objective's Gauss-Newton matrix.
std::vector<Removal> rank_removals(const Net& net, const Matrix& inverse_root);

Net remove_unit(const Net& net, const Removal& removal);

}  // namespace difftree::detail
