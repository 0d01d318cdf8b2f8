#pragma once

// The units of a network search that need no branching, because their LP relaxation is exact.

#include <vector>

#include "optimization/network_subproblem.hpp"

namespace difftree::detail {

struct ConvexUnits {
  /// For each unit: raising its output above max(0, preactivation) benefits neither the objective
  /// nor a constraint, and changes no unit for which this is false.
  std::vector<bool> is_relaxable;
  /// Every unit is relaxable, so that one LP solves the problem for fixed integers and terms.
  bool is_convex = false;
};

/// The result holds for all `subproblems`, which differ only in their forms of the inputs.
ConvexUnits find_convex_units(const FlatNetwork& network,
                              std::span<const NetworkSubproblem> subproblems);

}  // namespace difftree::detail
