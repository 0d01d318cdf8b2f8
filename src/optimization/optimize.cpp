#include "difftree/optimize.hpp"

#include <array>
#include <utility>

#include "base/text.hpp"
#include "optimization/active_constraints.hpp"
#include "optimization/conflict.hpp"
#include "optimization/model_search.hpp"

namespace difftree {

using namespace detail;

std::string_view status_name(OptimizeStatus status) {
  if (status == OptimizeStatus::optimal) return "optimal";
  return status == OptimizeStatus::infeasible ? "infeasible" : "time_limit";
}

std::string_view get_constraint_kind_name(ConstraintKind kind) {
  constexpr std::array<std::string_view, 4> kNames{"constraint", "bound", "domain", "failure"};
  return kNames.at(static_cast<std::size_t>(kind));
}

Optimum optimize(const Model& model, const OptimizeOptions& options, const Control& control) {
  if (!model.is_crisp()) throw_soft_model_error(model);
  require(options.maximize || options.minimize, "give maximize or minimize");
  return solve_problem(model, parse_problem(model, options), options.time_limit, control);
}

Optimum solve_problem(const Model& model, const OptimizationProblem& problem,
                      std::optional<double> time_limit, const Control& control) {
  require(!problem.confidence || !problem.objective.nodes.empty(),
          "confidence requires an objective");
  const Deadline deadline(time_limit);
  Monitor monitor(control);
  const SearchContext context{deadline, monitor, {}};
  const DeterministicProblem result = solve_chance_problem(model, problem, context);
  Optimum optimum = result.optimum;
  if (optimum.status == OptimizeStatus::infeasible) {
    explain_infeasibility(model, problem, result, context, optimum);
  }
  if (optimum.x.empty()) return optimum;
  evaluate_optimum(model, problem, optimum);
  optimum.active_constraints = find_active_constraints(result.select_model(model), result.problem,
                                                       result.optimum.x, optimum.y);
  return optimum;
}

}  // namespace difftree
