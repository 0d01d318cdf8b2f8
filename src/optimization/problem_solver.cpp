#include "optimization/problem_solver.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "difftree/distribution.hpp"
#include "difftree/domain.hpp"
#include "difftree/features.hpp"
#include "difftree/predict.hpp"
#include "models/output_link.hpp"
#include "models/relu_network.hpp"
#include "optimization/model_search.hpp"
#include "optimization/term_domains.hpp"
#include "problem/link_removal.hpp"

namespace difftree::detail {
namespace {

constexpr double kOptimumIntervalLevel = 0.9;

Optimum solve_on_raw_scores(const Model& model, const OptimizationProblem& problem,
                            const SearchContext& context) {
  LinearProblem lifted = lift_problem(model, problem);
  lifted.start_points = context.start_points;
  const auto search = [&](LinearProblem linear) {
    return search_model(model, std::move(linear), context.deadline, context.monitor);
  };
  if (lifted.nonlinear_terms.empty()) return search(std::move(lifted));
  const double sign = lifted.get_sign();
  DefinedProblems defined = prove_terms_defined(std::move(lifted), search);
  if (defined.timed_out) return {.status = OptimizeStatus::time_limit, .bound = sign * kInfinity};
  Optimum best{.bound = -sign * kInfinity};
  double best_case_bound = -kInfinity;
  for (LinearProblem& sign_case : defined.cases) {
    Optimum optimum = search(std::move(sign_case));
    best.bound = sign * std::max(sign * best.bound, sign * optimum.bound);
    if (optimum.status != OptimizeStatus::infeasible && best.status != OptimizeStatus::time_limit) {
      best.status = optimum.status;
    }
    if (optimum.x.empty() || sign * optimum.bound <= best_case_bound) continue;
    best_case_bound = sign * optimum.bound;
    best.x = std::move(optimum.x);
  }
  return best;
}

}  // namespace

Optimum solve_deterministic_problem(const Model& model, const OptimizationProblem& problem,
                                    const SearchContext& context) {
  if (model.outputs.link == OutputLink::identity)
    return solve_on_raw_scores(model, problem, context);
  const auto [raw_problem, linked_objective] = remove_output_link(model, problem);
  Optimum optimum = solve_on_raw_scores(model, raw_problem, context);
  if (optimum.status == OptimizeStatus::infeasible) {
    optimum.bound = -get_objective_sign(problem) * kInfinity;
  } else if (linked_objective) {
    optimum.bound = linked_objective->to_original(optimum.bound);
  }
  return optimum;
}

void evaluate_optimum(const Model& model, const OptimizationProblem& problem, Optimum& optimum) {
  const Vector features = std::exchange(optimum.x, decode_features(model.inputs, optimum.x));
  const MatrixView X = MatrixView::one_row(optimum.x);
  optimum.y = to_vector(predict(model, X).values());
  optimum.objective = evaluate_expression(problem.objective, features, optimum.y);
  // Round-off can make the operand of a root negative where its constraint holds with equality.
  if (std::isnan(optimum.objective)) optimum.objective = optimum.bound;
  const double sign = get_objective_sign(problem);
  optimum.bound = sign * std::max(sign * optimum.bound, sign * optimum.objective);
  optimum.gap = std::abs(optimum.bound - optimum.objective);
  if (model.inputs.box) optimum.in_domain = in_domain(model, X)[0] != 0;
  if (has_intervals(model)) {
    const auto [lower, upper] = predict_interval(model, X, kOptimumIntervalLevel);
    optimum.y_lower = to_vector(lower.values());
    optimum.y_upper = to_vector(upper.values());
  }
  if (model.failure_log_odds) {
    const double log_odds = NetworkEvaluator(*model.failure_log_odds).evaluate(features)[0];
    optimum.failure_probability = apply_link(OutputLink::logistic, log_odds);
  }
}

}  // namespace difftree::detail
