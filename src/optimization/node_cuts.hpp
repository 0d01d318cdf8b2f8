#pragma once

// The cuts of the nonlinear terms in one node of a network search, as constraints on its values.

#include <span>
#include <vector>

#include "optimization/network_subproblem.hpp"
#include "relaxation/network_lp.hpp"

namespace difftree::detail {

/// One thread's workspace.
class NodeCuts {
 public:
  explicit NodeCuts(const TermRelaxation& terms) : terms_(terms) {}

  /// relax_box adds the tangents at these values of the variables, unless they are empty.
  void set_tangent_point(VectorView point) { tangent_point_.assign(point.begin(), point.end()); }
  /// Rounds the integer ranges of `box` and tightens those of the terms; false if it becomes empty.
  /// Then sets `constraints` to those of the subproblem, its definitions, and the cuts for `box`.
  bool relax_box(const NetworkSubproblem& subproblem, Box& box,
                 std::vector<AffineConstraintView>& constraints);
  /// Adds the tangents that cut off the optimum of `program`, which was built from the constraints
  /// of relax_box. False if there are none.
  bool add_violated_tangents(const Box& box, NetworkLp& program);
  /// `adjoints` are the objective's coefficients less all dual terms of `program`.
  std::optional<TermSplit> select_split(const NetworkSubproblem& subproblem, const Box& box,
                                        const NetworkLp& program, VectorView adjoints);

 private:
  AffineConstraintView store_cut(std::size_t index, std::size_t variable_count);

  const TermRelaxation& terms_;
  std::vector<TermCut> cuts_;
  std::vector<Vector> storage_;       // The weights of each cut.
  std::size_t first_constraint_ = 0;  // The index of the first cut among the LP's constraints.
  Vector tangent_point_;
  Vector weights_;
};

}  // namespace difftree::detail
