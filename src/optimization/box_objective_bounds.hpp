#pragma once

// Upper bounds on a constrained objective over a box of a network's inputs.

#include "relaxation/network_zonotope.hpp"
#include "solvers/lp.hpp"

namespace difftree::detail {

/// One thread's workspace.
class BoxObjectiveBounds {
 public:
  /// Over the box that `zonotope` encloses. `best_value` is the incumbent's. It also clips the box,
  /// removing only points that are infeasible or no better than that.
  BoxBound compute_bound(NetworkZonotope& zonotope, const AffineFormView& objective,
                         std::span<const AffineConstraintView> constraints, double best_value);
  /// The maximiser of the last relaxation, which must have been feasible.
  Vector find_maximizer(NetworkZonotope& zonotope);

 private:
  // sign * form >= limit
  struct Requirement {
    std::size_t form;
    double sign;
    double limit;
  };

  double solve_linear_bounds(NetworkZonotope& zonotope);
  void add_branching_weights(const ZonotopeForm& form, double sign, double weight,
                             const ZonotopeView& view);

  std::vector<AffineFormView> forms_;
  std::vector<Requirement> requirements_;
  Vector slopes_;
  LinearProgram program_;
  std::vector<float> maximizer_;
  AlignedFloats weights_;
};

/// Whether a search evaluates the network in this node's boxes, which costs more than their bounds.
inline bool is_box_sampled(std::size_t node_count) {
  return node_count < 256 || node_count % 17 == 0;
}

}  // namespace difftree::detail
