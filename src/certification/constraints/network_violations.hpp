#pragma once

// The violations of a ShapeConstraint by a network, by branch and bound on its units.

#include <cstdint>
#include <vector>

#include "base/monitor.hpp"
#include "certification/constraints/constraint_space.hpp"
#include "certification/constraints/shape_constraint.hpp"

namespace difftree::detail {

/// A point or an activation pattern that keeps a constraint from being proven.
struct NetworkWitness {
  double excess = 0.0;
  Vector point;   ///< Empty for a pattern that no point is known to have.
  Vector slopes;  ///< Of the units, for such a pattern.
};

struct NetworkSearchLimits {
  /// Regions whose excess is at most this are pruned.
  double tolerance = 0.0;
  std::size_t max_node_count = SIZE_MAX;
  /// If positive, the search collects up to this many points, and as many patterns from the
  /// regions that are open at `max_node_count`. Otherwise it ends soon after the first violation.
  std::size_t max_witness_count = 0;
  /// With witnesses: an excess above this ends the search soon, without patterns.
  double significant_excess = kInfinity;
};

struct NetworkViolations {
  ShapeViolation worst;
  double bound = -kInfinity;  ///< On the excess everywhere.
  bool is_complete = false;   ///< Every region was pruned, or decided exactly.
  std::size_t node_count = 0;
  std::vector<NetworkWitness> witnesses;
};

NetworkViolations search_network_violations(const ReluNetwork& network,
                                            const ShapeConstraint& constraint,
                                            const ConstraintSpace& space,
                                            const NetworkSearchLimits& search_limits,
                                            const Deadline& deadline, Monitor& monitor);

}  // namespace difftree::detail
