#include "sequential_design/acquisition.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "sequential_design/normal_tails.hpp"

namespace difftree::detail {
namespace {

constexpr double kLowestScore = -1e300;
// The exponent of the probability of success: unlike an infeasible run, a failed one has no
// outputs.
constexpr double kSuccessWeight = 3.0;
constexpr double kLikelyLogFeasibility = -1.0;

bool has_free_coordinate(const Box& box) { return box.lo != box.hi; }

}  // namespace

AcquisitionSearch::AcquisitionSearch(const DesignProblem& problem, const ProblemModel& model,
                                     const Points& excluded, AcquisitionSettings settings,
                                     Monitor& monitor)
    : problem_(problem),
      model_(model),
      excluded_(excluded),
      settings_(std::move(settings)),
      monitor_(monitor) {}

// Adds its gradient to `gradient`, unless that is empty.
double AcquisitionSearch::compute_score(VectorView point, VectorSpan gradient) const {
  const bool with_gradients = !gradient.empty();
  double score = 0.0;
  // The gradient of a function of z = (bound - mean) / stddev, whose derivative is `slope`.
  const auto add_gradient = [&](double z, double slope, double stddev) {
    if (!with_gradients) return;
    add_scaled(gradient, -slope / stddev, estimate_.mean_gradient);
    add_scaled(gradient, -slope * z / estimate_.stddev, estimate_.stddev_gradient);
  };
  if (settings_.threshold) {
    model_.predict_objective(point, with_gradients, estimate_);
    const double stddev = settings_.exploration * estimate_.stddev;
    const double z = (*settings_.threshold - estimate_.mean) / stddev;
    const LogIntegral improvement = compute_log_improvement(z);
    score += improvement.value + std::log(stddev);
    add_gradient(z, improvement.slope, stddev);
    if (with_gradients) add_scaled(gradient, 1 / estimate_.stddev, estimate_.stddev_gradient);
  }
  for (std::size_t i = 0; i < model_.constraint_count(); ++i) {
    model_.predict_constraint(i, point, with_gradients, estimate_);
    const bool is_success = i == problem_.output_constraints.size();
    const double weight = is_success ? kSuccessWeight : 1.0;
    const double stddev = estimate_.stddev * (is_success ? 1.0 : settings_.constraint_exploration);
    const double z = -estimate_.mean / stddev;
    const LogIntegral probability = compute_log_probability(z);
    score += weight * probability.value;
    add_gradient(z, weight * probability.slope, stddev);
  }
  return std::isfinite(score) ? score : kLowestScore;
}

// The score has steep walls along well-known constraints, which SQP follows far better when they
// are explicit. This therefore precedes the search on the score itself.
void AcquisitionSearch::minimize_predicted_objective(const Box& box, Vector& point) const {
  const InputConstraints& known = *problem_.input_constraints;
  const double optimism = 0.5 * settings_.exploration;
  const auto function = [&](VectorView x, SqpEvaluation& evaluation) {
    known.differentiate(x, evaluation);
    model_.predict_objective(x, true, estimate_);
    evaluation.objective = estimate_.mean - optimism * estimate_.stddev;
    add_scaled(evaluation.gradient, 1.0, estimate_.mean_gradient);
    add_scaled(evaluation.gradient, -optimism, estimate_.stddev_gradient);
    for (std::size_t i = 0, row = known.row_count(); i < model_.constraint_count(); ++i, ++row) {
      model_.predict_constraint(i, x, true, estimate_);
      const double margin = settings_.threshold ? 0.5 : 1.0;
      evaluation.constraints[row] = estimate_.mean + margin * estimate_.stddev;
      add_scaled(evaluation.jacobian.row(row), 1.0, estimate_.mean_gradient);
      add_scaled(evaluation.jacobian.row(row), margin, estimate_.stddev_gradient);
    }
  };
  minimize_sqp(function, box.lo, box.hi, point,
               {.constraint_count = known.row_count() + model_.constraint_count(),
                .equality_count = known.equality_count(),
                .max_evaluations = static_cast<int>(25 + point.size()),
                .value_tolerance = 1e-7});
}

// Treats integer inputs as real. Returns the score, less a penalty if a known constraint fails.
double AcquisitionSearch::optimize_within(const Box& box, Vector& point) const {
  monitor_.check_cancellation();
  const InputConstraints& known = *problem_.input_constraints;
  if (has_free_coordinate(box)) {
    Vector moved = point;
    minimize_predicted_objective(box, moved);
    const double moved_score = compute_score(moved);
    // Until a run is feasible, any point that is likely to be so will do: prefer a good one.
    const bool is_final = !settings_.threshold && moved_score > kLikelyLogFeasibility;
    if (is_final || moved_score > compute_score(point) || known.compute_violation(point) > 1e-6 ||
        problem_.space.is_duplicate(point, excluded_)) {
      point = std::move(moved);
    }
    const auto function = [&](VectorView x, SqpEvaluation& evaluation) {
      known.differentiate(x, evaluation);
      evaluation.objective = -compute_score(x, evaluation.gradient);
      scale(evaluation.gradient, -1.0);
    };
    if (!is_final) {
      minimize_sqp(function, box.lo, box.hi, point,
                   {.constraint_count = known.row_count(),
                    .equality_count = known.equality_count(),
                    .max_evaluations = static_cast<int>(20 + point.size()),
                    .first_step = 0.03,
                    .value_tolerance = 1e-3});
    }
  }
  return known.compute_violation(point) > 1e-3 ? kLowestScore : compute_score(point);
}

void AcquisitionSearch::update_best(Vector point) {
  if (!problem_.input_constraints->repair_point(point)) return;
  const double score = compute_score(point);
  if (score > best_.score && !problem_.space.is_duplicate(point, excluded_))
    best_ = {std::move(point), score};
}

void AcquisitionSearch::search_from(const Vector& start, bool branch) {
  const DesignSpace& space = problem_.space;
  Box box = space.make_relaxed_box(start);
  Vector point = start;
  for (std::size_t j = 0; j < point.size(); ++j) {
    if (box.lo[j] == box.hi[j]) continue;
    box.lo[j] = settings_.box.lo[j];
    box.hi[j] = settings_.box.hi[j];
    point[j] = std::clamp(point[j], box.lo[j], box.hi[j]);
  }
  optimize_within(box, point);
  bool is_rounded = false;
  for (std::size_t j = 0; j < point.size(); ++j) {
    if (!space.is_integer(j) || box.lo[j] == box.hi[j]) continue;
    const double nearest = space.round_coordinate(j, point[j]), error = point[j] - nearest;
    point[j] = box.lo[j] = box.hi[j] = nearest;
    if (std::abs(error) < 1e-9) continue;
    is_rounded = !branch;
    if (!branch) continue;
    Vector other = point;
    const double score = optimize_within(box, point);
    other[j] = box.lo[j] = box.hi[j] =
        space.round_coordinate(j, nearest + std::copysign(space.get_spacing(j), error));
    if (optimize_within(box, other) > score) point = std::move(other);
    box.lo[j] = box.hi[j] = point[j];
  }
  if (is_rounded) optimize_within(box, point);
  update_best(std::move(point));
}

void AcquisitionSearch::search_integer_neighbors() {
  const DesignSpace& space = problem_.space;
  const Vector center = best_.point;
  for (std::size_t j = 0; j < center.size(); ++j) {
    if (!space.is_integer(j) || space.count_values(j) == 1) continue;
    for (const double direction : {-1.0, 1.0}) {
      Vector point = center;
      point[j] = space.round_coordinate(j, center[j] + direction * space.get_spacing(j));
      if (point[j] == center[j]) continue;
      Box box{point, point};
      for (std::size_t k = 0; k < point.size(); ++k) {
        if (!std::isinf(space.count_values(k))) continue;
        box.lo[k] = std::min(settings_.box.lo[k], point[k]);
        box.hi[k] = std::max(settings_.box.hi[k], point[k]);
      }
      optimize_within(box, point);
      update_best(std::move(point));
    }
  }
}

void AcquisitionSearch::search_candidates(const Points& candidates, std::size_t start_count) {
  std::vector<std::pair<double, std::size_t>> ranking;
  for (std::size_t c = 0; c < candidates.size(); ++c) {
    if (c % 64 == 0) monitor_.check_cancellation();
    ranking.emplace_back(-compute_score(candidates[c]), c);
  }
  std::ranges::sort(ranking);
  Points starts;
  for (const auto& [negated_score, c] : ranking) {
    if (-negated_score > best_.score) update_best(candidates[c]);
    if (starts.size() == start_count) break;
    if (problem_.space.compute_min_squared_distance(candidates[c], starts) > 0.01)
      starts.push_back(candidates[c]);
  }
  for (const Vector& start : starts) search_from(start, false);
}

}  // namespace difftree::detail
