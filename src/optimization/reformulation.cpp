#include "optimization/reformulation.hpp"

#include <utility>

#include "difftree/features.hpp"
#include "optimization/confidence.hpp"

namespace difftree::detail {

Reformulation reformulate_problem(const Model& model, const OptimizationProblem& problem,
                                  std::optional<double> time_limit, const Control& control) {
  DeterministicProblem deterministic{.problem = problem};
  if (problem.confidence || problem.max_failure_log_odds) {
    const Deadline deadline(time_limit);
    Monitor monitor(control);
    deterministic = solve_chance_problem(model, problem, {deadline, monitor, {}});
  }
  Model expanded = expand_categories(deterministic.select_model(model));
  RawScoreProblem raw = remove_output_link(expanded, deterministic.problem);
  expanded.outputs.link = OutputLink::identity;
  return {std::move(expanded), std::move(raw.problem), raw.linked_objective};
}

}  // namespace difftree::detail
