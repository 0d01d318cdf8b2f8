#pragma once

#include "base/monitor.hpp"
#include "difftree/optimize.hpp"
#include "optimization/network_subproblem.hpp"

namespace difftree::detail {

/// The global optimum of a model that has a network, with or without bands, and optionally a tree
/// for its other outputs. The network may have no units and no outputs.
/// Fills `status`, `x` and `bound`.
Optimum optimize_network(const NetworkComponents& components, const LinearProblem& problem,
                         const Deadline& deadline, Monitor& monitor);

}  // namespace difftree::detail
