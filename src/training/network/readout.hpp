#pragma once

// Linear least squares on a network's values.

#include "base/monitor.hpp"
#include "training/network/batches.hpp"
#include "training/network/net.hpp"

namespace difftree::detail {

/// Weighted sums of products of the values that the output layer reads, followed by the outputs'
/// errors; symmetric, of size sources + outputs.
Matrix compute_value_moments(const Net& net, const Batches& batches, Monitor* monitor = nullptr);

/// Solves for the output layer with the hidden layers fixed. `ridge` has one entry for each value
/// that the layer reads.
void fit_readout(Net& net, const Batches& batches, VectorView ridge, Monitor* monitor = nullptr);

/// The standard deviation of each unit's pre-activation, indexed like the values, on a few batches.
Vector compute_preactivation_stddevs(const Net& net, const Batches& batches);

}  // namespace difftree::detail
