#include "optimization/margin_cuts.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "difftree/predict.hpp"
#include "models/output_link.hpp"
#include "models/relu_network.hpp"
#include "optimization/space_sampling.hpp"
#include "problem/expression_builder.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMarginSampleCount = 2'048;
constexpr std::size_t kMaxCoveringCuts = 32;
// A cut exceeds the margin by this fraction, which doubles every kInflationDoublingCount
// iterations, so that the iteration ends.
constexpr double kMarginInflation = 0.005;
constexpr double kInflationDoublingCount = 8;
// After this many iterations a cut applies to every level of the categorical inputs.
constexpr int kLevelCutIterationCount = 40;
constexpr int kMaxCuttingPlaneRestarts = 3;
// A restart must gain this fraction of the objective's magnitude to be followed by another.
constexpr double kMinRestartGain = 1e-3;

}  // namespace

MarginCutGenerator::MarginCutGenerator(const Model& model, const Model& search_model,
                                       const OptimizationProblem& problem,
                                       const std::vector<ChanceConstraint>& constraints,
                                       const SearchContext& context)
    : model_(model),
      search_model_(search_model),
      problem_(problem),
      constraints_(constraints),
      context_(context),
      samples_(sample_search_space(lift_problem(search_model, problem), kMarginSampleCount,
                                   context.monitor)) {
  for (const ChanceConstraint& constraint : constraints) {
    context.monitor.check_cancellation();
    sample_margins_.push_back(compute_margins(model, constraint, samples_));
    const Vector& margins = sample_margins_.back().margins;
    min_margins_.push_back(margins.empty() ? 0.0 : std::ranges::min(margins));
    if (!std::isfinite(min_margins_.back())) min_margins_.back() = 0.0;
  }
}

double MarginCutGenerator::evaluate_objective(VectorView x) const {
  const Matrix y = predict(model_, MatrixView::one_row(x), {.threads = 1});
  return get_objective_sign(problem_) * evaluate_expression(problem_.objective, x, y.values());
}

void MarginCutGenerator::find_sample_incumbent() {
  const Matrix Y = predict(model_, samples_, {.threads = 1});
  std::optional<NetworkEvaluator> failure;
  if (model_.failure_log_odds) failure.emplace(*model_.failure_log_odds);
  double best_value = incumbent_.empty() ? -kInfinity : evaluate_objective(incumbent_);
  for (std::size_t i = 0; i < samples_.rows(); ++i) {
    const VectorView x = samples_.row(i);
    Vector y = to_vector(Y.row(i));
    if (failure) y.push_back(apply_link(model_.outputs.link, failure->evaluate(x)[0]));
    const double value =
        get_objective_sign(problem_) * evaluate_expression(problem_.objective, x, y);
    const auto has_margin = [&](const MarginValues& values) {
      return values.margins[i] <= values.slacks[i];
    };
    const auto is_satisfied = [&](const Constraint& constraint) {
      const double activity = evaluate_expression(constraint.expression, x, y);
      return constraint.lo <= activity && activity <= constraint.hi;
    };
    if (value > best_value && std::ranges::all_of(sample_margins_, has_margin) &&
        std::ranges::all_of(problem_.constraints, is_satisfied)) {
      best_value = value;
      incumbent_ = to_vector(x);
    }
  }
}

// Tilts the cut about x, by the least amount in units of the variables' ranges, until the incumbent
// satisfies it.
void MarginCutGenerator::keep_incumbent(MarginCut& cut, VectorView x) const {
  if (incumbent_.empty()) return;
  const double slack =
      compute_margins(model_, constraints_[cut.constraint], MatrixView::one_row(incumbent_))
          .slacks[0];
  const double excess = cut.margin.evaluate(incumbent_) - slack * (1 - 1e-6);
  if (excess <= 0) return;
  AffineExpression tilt;
  for (std::size_t j = 0; j < x.size(); ++j) {
    if (incumbent_[j] == x[j]) continue;
    const double slope =
        (incumbent_[j] - x[j]) / square(problem_.variables[j].hi - problem_.variables[j].lo);
    tilt.add_term(j, slope);
    tilt.constant -= slope * x[j];
  }
  const double rise = tilt.evaluate(incumbent_);
  if (rise > 0) {
    cut.margin.add_scaled(-excess / rise, tilt);
  } else {
    cut.margin.constant -= excess;
  }
  cut.margin.combine_terms();
}

void MarginCutGenerator::add_cut(std::size_t index, VectorView x, double inflation,
                                 bool is_local_to_levels) {
  MarginCut cut{index, linearize_margin(model_, constraints_[index], problem_, x)};
  AffineExpression& margin = cut.margin;
  margin.constant += inflation * margin.evaluate(x);
  if (is_local_to_levels) {
    // At any other level the cut is at most the smallest margin.
    double height = margin.constant - min_margins_[index];
    for (std::size_t i = 0; i < margin.term_count(); ++i) {
      const DecisionVariable& variable = problem_.variables[margin.terms.variables[i]];
      const double slope = margin.terms.coefficients[i];
      height += slope * (slope > 0 ? variable.hi : variable.lo);
    }
    for (const auto& [first, count] : problem_.indicator_groups) {
      const VectorView indicators = x.subspan(first, count);
      margin.add_term(first + static_cast<std::size_t>(std::ranges::max_element(indicators) -
                                                       indicators.begin()),
                      std::max(height, 0.0));
      margin.constant -= std::max(height, 0.0);
    }
  }
  keep_incumbent(cut, x);
  cuts_.push_back(std::move(cut));
}

bool MarginCutGenerator::add_violated_cuts(VectorView x, int iteration) {
  const std::size_t old_count = cuts_.size();
  for (std::size_t i = 0; i < constraints_.size(); ++i) {
    const auto [slacks, margins] = compute_margins(model_, constraints_[i], MatrixView::one_row(x));
    if (margins[0] * (1 - 1e-9) <= std::max(slacks[0], 0.0)) continue;
    add_cut(i, x, kMarginInflation * std::exp2(iteration / kInflationDoublingCount),
            iteration < kLevelCutIterationCount);
  }
  return cuts_.size() > old_count;
}

OptimizationProblem MarginCutGenerator::make_problem() const {
  OptimizationProblem problem = problem_;
  const auto add_margin = [&](const ChanceConstraint& constraint, AffineExpression margin) {
    margin.scale(constraint.sign);
    Constraint& added = problem.constraints.emplace_back();
    added.expression = add_feature_terms(constraint.expression, margin);
    (constraint.sign > 0 ? added.hi : added.lo) = constraint.limit;
  };
  for (std::size_t i = 0; i < constraints_.size(); ++i)
    add_margin(constraints_[i], {{}, min_margins_[i]});
  for (const auto& [index, margin] : cuts_) add_margin(constraints_[index], margin);
  return problem;
}

Optimum MarginCutGenerator::run_cutting_planes() {
  for (int iteration = 0;; ++iteration) {
    Optimum optimum = solve_deterministic_problem(search_model_, make_problem(), context_);
    if (optimum.x.empty() || !add_violated_cuts(optimum.x, iteration)) return optimum;
    context_.start_points.push_back(std::exchange(optimum.x, {}));
    if (context_.deadline.is_exceeded()) {
      optimum.status = OptimizeStatus::time_limit;
      return optimum;
    }
  }
}

// Each restart discards the cuts, which were tilted for an inferior incumbent.
Optimum MarginCutGenerator::solve(Vector incumbent) {
  incumbent_ = std::move(incumbent);
  find_sample_incumbent();
  for (int restart = 0;; ++restart) {
    cuts_.clear();
    if (!incumbent_.empty()) {
      context_.start_points.push_back(incumbent_);
      for (std::size_t i = 0; i < constraints_.size(); ++i) {
        const auto [slacks, margins] =
            compute_margins(model_, constraints_[i], MatrixView::one_row(incumbent_));
        min_margins_[i] = std::min(min_margins_[i], margins[0]);
        if (slacks[0] < 1.1 * margins[0]) add_cut(i, incumbent_, kMarginInflation, true);
      }
    }
    Optimum optimum = run_cutting_planes();
    if (optimum.status == OptimizeStatus::time_limit && optimum.x.empty()) optimum.x = incumbent_;
    if (optimum.status != OptimizeStatus::optimal || cuts_.empty()) return optimum;
    const double value = evaluate_objective(optimum.x);
    const double gain = incumbent_.empty() ? kInfinity : value - evaluate_objective(incumbent_);
    if (restart == kMaxCuttingPlaneRestarts || gain <= kMinRestartGain * std::abs(value))
      return optimum;
    incumbent_ = optimum.x;
  }
}

void MarginCutGenerator::cover_samples() {
  require(samples_.rows() > 0 || constraints_.empty(),
          "confidence: no point within the bounds and the data domain was found");
  for (std::size_t index = 0; index < constraints_.size(); ++index) {
    const auto& [slacks, margins] = sample_margins_[index];
    Vector covered(slacks.size(), min_margins_[index]);
    for (std::size_t cut_count = 0;; ++cut_count) {
      std::optional<std::size_t> worst;
      for (std::size_t i = 0; i < slacks.size(); ++i) {
        if (!(covered[i] <= slacks[i] && slacks[i] < margins[i])) continue;
        if (!worst || margins[i] - slacks[i] > margins[*worst] - slacks[*worst]) worst = i;
      }
      if (!worst) break;
      context_.monitor.check_cancellation();
      if (cut_count < kMaxCoveringCuts) {
        add_cut(index, samples_.row(*worst), kMarginInflation, false);
      } else {
        min_margins_[index] = slacks[*worst] * (1 + kMarginInflation) + kEpsilon * margins[*worst];
      }
      for (std::size_t i = 0; i < slacks.size(); ++i) {
        covered[i] = std::max(
            {covered[i], min_margins_[index], cuts_.back().margin.evaluate(samples_.row(i))});
      }
    }
  }
}

}  // namespace difftree::detail
