#pragma once

// Feasible and locally optimal points of a network subproblem, by sequential linear programming.
// The integer variables keep their values, and the auxiliary ones are computed from the features.

#include "optimization/network_subproblem.hpp"
#include "solvers/lp.hpp"

namespace difftree::detail {

/// One thread's workspace.
class LocalSearch {
 public:
  LocalSearch(const FlatNetwork& network, const TermRelaxation& terms, const Deadline& deadline,
              Monitor& monitor)
      : network_(network),
        terms_(terms),
        is_curved_(network.smoothed || terms.is_curved()),
        deadline_(deadline),
        monitor_(monitor) {
    step_.set_deadline(deadline);
  }

  /// The objective at x, feasible or not.
  double evaluate_objective(const NetworkSubproblem& subproblem, VectorView x);
  /// The network's values at the point last evaluated.
  VectorView values() const { return point_.values; }
  /// A bound on the round-off in a form at the point last evaluated.
  double bound_round_off(const AffineFormView& form) const;

  /// Moves x by Newton steps until it satisfies the constraints up to round-off. With
  /// `strictly_feasible`, inequalities hold by more than the round-off. On failure x is
  /// unspecified.
  bool restore_feasibility(const NetworkSubproblem& subproblem, Vector& x,
                           bool strictly_feasible = false);
  /// Ascends from a feasible x for at most `steps` steps, and returns the final objective.
  double improve_point(const NetworkSubproblem& subproblem, Vector& x, int steps);

 private:
  void evaluate_point(const NetworkSubproblem& subproblem, VectorView x);
  void set_movable_box(const NetworkSubproblem& subproblem, VectorView x);
  void compute_unit_slopes(const NetworkSubproblem& subproblem, VectorView x);
  VectorView compute_gradient(const NetworkSubproblem& subproblem, const AffineFormView& form);
  double linearize_constraints(const NetworkSubproblem& subproblem, bool strictly_feasible);
  void build_step_lp(VectorView x, double radius);
  void add_phase_constraints(double radius);
  void apply_step(Vector& x) const;

  const FlatNetwork& network_;
  const TermRelaxation& terms_;
  bool is_curved_;
  const Deadline& deadline_;
  Monitor& monitor_;
  NetworkPoint point_;
  Vector slopes_;
  Vector adjoints_;
  Matrix normals_;   // (constraints, p)
  Box step_limits_;  // The feasible range of the change in each constraint's form.
  Box box_;          // The subproblem's box, with the integer and auxiliary variables fixed.
  Box step_box_;
  Matrix preactivation_gradients_;        // (units, p)
  std::vector<std::size_t> phase_units_;  // The units whose phase is a row of the step's LP.
  LinearProgram step_;
};

}  // namespace difftree::detail
