// The allowed risk, 1 - confidence, is divided among the constraints on outputs and the failure of
// the run, so that by Bonferroni's inequality they hold together. It is first divided equally; what
// the first optimum does not need is then moved to the constraints that bind there.

#include "optimization/confidence.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "difftree/distribution.hpp"
#include "difftree/failures.hpp"
#include "difftree/features.hpp"
#include "models/output_link.hpp"
#include "models/relu_network.hpp"
#include "optimization/active_constraints.hpp"
#include "optimization/failure_output.hpp"
#include "optimization/margin_cuts.hpp"
#include "problem/expression_builder.hpp"
#include "problem/expression_evaluation.hpp"

namespace difftree::detail {
namespace {

// A constraint that does not bind keeps at least 2^-kMaxRiskHalvings of its equal share.
constexpr int kMaxRiskHalvings = 5;

Constraint make_failure_constraint(const Model& model, double max_log_odds) {
  Constraint constraint{make_output_expression(model.output_count()), -kInfinity,
                        apply_link(model.outputs.link, max_log_odds)};
  constraint.expression.text = kFailureConstraintText;
  return constraint;
}

std::vector<ChanceConstraint> list_chance_constraints(const OptimizationProblem& problem) {
  std::vector<ChanceConstraint> constraints;
  for (std::size_t i = 0; i < problem.constraints.size(); ++i) {
    auto [expression, lo, hi] = problem.constraints[i];
    expression.text = get_constraint_text(problem, i);
    if (!depends_on_outputs(expression)) continue;
    require(lo != hi,
            "confidence: the constraint {} is an equality on outputs, which the true system meets "
            "with probability 0; give a range",
            quote_string(expression.text));
    if (std::isfinite(lo)) constraints.push_back({expression, -1.0, lo});
    if (std::isfinite(hi)) constraints.push_back({expression, 1.0, hi});
  }
  return constraints;
}

class ChanceProblemSolver {
 public:
  ChanceProblemSolver(const Model& model, const OptimizationProblem& problem,
                      const SearchContext& context, DeterministicProblem& result)
      : model_(expand_categories(model)),
        context_(context),
        result_(result),
        confidence_(*problem.confidence),
        constraints_(list_chance_constraints(problem)),
        base_problem_(result.problem) {
    require(confidence_ >= 0.5 && confidence_ < 1,
            "confidence must be at least 0.5 and below 1, not {}", confidence_);
  }

  void solve() {
    check_intervals();
    const std::size_t share_count = constraints_.size() + (model_.failure_log_odds ? 1 : 0);
    const double share =
        (1 - confidence_) / static_cast<double>(std::max<std::size_t>(share_count, 1));
    for (ChanceConstraint& constraint : constraints_) constraint.risk = share;
    failure_risk_ = share;
    if (model_.failure_log_odds) min_failure_probability_ = find_min_failure_probability();
    solve_with_risks({});
    if (result_.optimum.status == OptimizeStatus::optimal && reallocate_risks(result_.optimum.x)) {
      solve_with_risks(result_.optimum.x);
    }
  }

 private:
  void check_intervals() const {
    if (constraints_.empty()) return;
    require(
        has_intervals(model_),
        "confidence requires prediction intervals, and this model has none; it was imported, or "
        "fitted with validation_fraction=0");
    require(1 - confidence_ >= get_min_risk(model_),
            "confidence={} is more than the model's held-out rows can support; the limit is {:.6g}",
            confidence_, std::floor(1e6 * (1 - get_min_risk(model_))) / 1e6);
  }

  double compute_failure_probability(VectorView x) const {
    return apply_link(OutputLink::logistic,
                      NetworkEvaluator(*model_.failure_log_odds).evaluate(x)[0]);
  }

  // Failures that occur everywhere cannot be avoided, so only the excess over this counts as risk.
  double find_min_failure_probability() const {
    Model failure_model = make_failure_model(model_);
    failure_model.outputs.link = OutputLink::identity;
    OptimizationProblem problem = base_problem_;
    if (model_.inputs.box) problem = parse_problem(failure_model, {});
    problem.objective = make_output_expression(0);
    problem.sense = ObjectiveSense::minimize;
    problem.constraints.clear();
    const Vector x = solve_deterministic_problem(failure_model, problem, context_).x;
    return x.empty() ? 0.0 : compute_failure_probability(x);
  }

  void solve_with_risks(Vector incumbent) {
    OptimizationProblem problem = base_problem_;
    const double max_probability =
        min_failure_probability_ + failure_risk_ * (1 - min_failure_probability_);
    if (model_.failure_log_odds && max_probability < 1) {
      problem.constraints.push_back(
          make_failure_constraint(model_, std::log(max_probability / (1 - max_probability))));
    }
    MarginCutGenerator generator(model_, result_.select_model(model_), problem, constraints_,
                                 context_);
    if (problem.objective.nodes.empty()) {
      generator.cover_samples();
    } else {
      result_.optimum = generator.solve(std::move(incumbent));
    }
    result_.problem = generator.make_problem();
  }

  // Halves each risk while x still satisfies its constraint, and divides the savings among the
  // constraints for which that is impossible. False if nothing changes.
  bool reallocate_risks(VectorView x) {
    std::vector<double*> binding_risks;
    double saved_risk = 0.0;
    const auto reduce_risk = [&](double& risk, double min_risk, const auto& is_satisfied) {
      const double initial_risk = risk;
      for (int i = 0; i < kMaxRiskHalvings && risk / 2 >= min_risk; ++i) {
        risk /= 2;
        if (is_satisfied()) continue;
        risk *= 2;
        break;
      }
      if (risk == initial_risk) binding_risks.push_back(&risk);
      saved_risk += initial_risk - risk;
    };
    for (ChanceConstraint& constraint : constraints_) {
      reduce_risk(constraint.risk, get_min_risk(model_), [&] {
        const auto [slacks, margins] = compute_margins(model_, constraint, MatrixView::one_row(x));
        return 1.1 * margins[0] <= slacks[0];
      });
    }
    if (model_.failure_log_odds) {
      const double excess = compute_failure_probability(x) - min_failure_probability_;
      reduce_risk(failure_risk_, 0.0,
                  [&] { return 2 * excess <= failure_risk_ * (1 - min_failure_probability_); });
    }
    for (double* risk : binding_risks)
      *risk += saved_risk / static_cast<double>(binding_risks.size());
    return saved_risk > 0 && !binding_risks.empty();
  }

  Model model_;
  const SearchContext& context_;
  DeterministicProblem& result_;
  double confidence_;
  std::vector<ChanceConstraint> constraints_;
  OptimizationProblem base_problem_;
  double failure_risk_ = 0.0;
  double min_failure_probability_ = 0.0;
};

}  // namespace

DeterministicProblem solve_chance_problem(const Model& model, const OptimizationProblem& problem,
                                          const SearchContext& context,
                                          std::span<const Constraint> exact_constraints) {
  DeterministicProblem result{.problem = problem};
  result.problem.confidence.reset();
  result.problem.max_failure_log_odds.reset();
  std::vector<Constraint>& constraints = result.problem.constraints;
  constraints.insert(constraints.end(), exact_constraints.begin(), exact_constraints.end());
  if (model.failure_log_odds && (problem.confidence || problem.max_failure_log_odds)) {
    result.extended_model = append_failure_output(model);
    if (problem.max_failure_log_odds) {
      constraints.push_back(make_failure_constraint(model, *problem.max_failure_log_odds));
    }
  }
  if (problem.confidence) {
    ChanceProblemSolver(model, problem, context, result).solve();
  } else {
    result.optimum =
        solve_deterministic_problem(result.select_model(model), result.problem, context);
  }
  return result;
}

}  // namespace difftree::detail
