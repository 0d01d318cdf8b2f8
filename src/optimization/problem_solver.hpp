#pragma once

// The global optimum of a problem without chance constraints, for every kind of crisp model.

#include <vector>

#include "base/monitor.hpp"
#include "difftree/optimize.hpp"

namespace difftree::detail {

/// What the searches of one call share.
struct SearchContext {
  const Deadline& deadline;
  Monitor& monitor;
  std::vector<Vector> start_points;  ///< As in LinearProblem.
};

/// +1 or -1: this times the objective is to be maximised.
inline double get_objective_sign(const OptimizationProblem& problem) {
  return problem.sense == ObjectiveSense::maximize ? 1.0 : -1.0;
}

/// Ignores `confidence` and `max_failure_log_odds`. Fills `status`, `bound`, and `x`, which holds
/// features.
Optimum solve_deterministic_problem(const Model& model, const OptimizationProblem& problem,
                                    const SearchContext& context);

/// Decodes the features in `optimum.x`, and fills the fields that follow from the point alone.
void evaluate_optimum(const Model& model, const OptimizationProblem& problem, Optimum& optimum);

}  // namespace difftree::detail
