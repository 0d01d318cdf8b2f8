#include "sequential_design/refinement_planner.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/products.hpp"
#include "sequential_design/normal_tails.hpp"
#include "sequential_design/problem_model.hpp"
#include "sequential_design/run_subsets.hpp"
#include "sequential_design/space_filling.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxRefinementRunCount = 600;
constexpr std::size_t kRefinementCandidateCount = 600;

// One output's squared error, integrated over the candidates.
class IntegratedError {
 public:
  // `weights` has one entry per candidate.
  IntegratedError(const ResponseModel& response, const Points& candidates, Vector weights)
      : covariance_(
            response.process().predict_covariance(response.feature_map().encode_rows(candidates))),
        weights_(std::move(weights)),
        noise_(response.process().parameters().value_noise + 1e-10) {
    scale(weights_, response.signal_variance());
  }

  // Adds the decrease of the error that a run at each candidate would give.
  void add_reductions(VectorSpan reductions) const {
    Vector weighted(weights_.size());
    for (std::size_t c = 0; c < weights_.size(); ++c) {
      const VectorView row = covariance_.row(c);
      for (std::size_t r = 0; r < row.size(); ++r) weighted[r] = weights_[r] * row[r];
      reductions[c] += dot_simd(weighted, row) / (std::max(row[c], 0.0) + noise_);
    }
  }

  void add_run(std::size_t candidate) {
    const Vector column = to_vector(covariance_.row(candidate));
    const double variance = std::max(column[candidate], 0.0) + noise_;
    for (std::size_t c = 0; c < column.size(); ++c)
      add_scaled(covariance_.row(c), -column[c] / variance, column);
  }

 private:
  Matrix covariance_;
  Vector weights_;
  double noise_;
};

// A stationary process has the same variance where the output is flat and where it varies quickly.
// This is the factor on its variance at each candidate that nearby leave-one-out errors imply,
// squared because the variance falls so steeply with spacing that the factor itself moves few runs.
Vector estimate_variance_factors(const DesignProblem& problem, const RunIndices& runs,
                                 std::size_t output, const ResponseModel& response,
                                 const Points& candidates) {
  constexpr double kMinSquaredDistance = 0.005, kMinFactor = 0.02;
  const Vector residuals = response.process().compute_leave_one_out_residuals();
  const Vector variances = response.process().compute_leave_one_out_variances();
  const double noise = response.process().parameters().value_noise + 1e-10;
  Vector factors(candidates.size()), totals(candidates.size());
  std::size_t row = 0;
  for (const std::size_t run : runs) {
    if (!std::isfinite(problem.runs.y(run, output))) continue;
    const double ratio =
        square(residuals[row]) / (response.signal_variance() * (variances[row] + noise) + 1e-300);
    ++row;
    for (std::size_t c = 0; c < candidates.size(); ++c) {
      const double distance =
          problem.space.compute_squared_distance(candidates[c], problem.points[run]);
      const double weight = 1 / square(distance + kMinSquaredDistance);
      factors[c] += weight * ratio;
      totals[c] += weight;
    }
  }
  for (std::size_t c = 0; c < candidates.size(); ++c)
    factors[c] = square(factors[c] / totals[c] + kMinFactor);
  return factors;
}

// The probability that each candidate succeeds and is within a standard deviation of feasibility.
Vector compute_candidate_relevance(const DesignProblem& problem, const ProblemModel& model,
                                   const Points& candidates) {
  Vector relevance(candidates.size(), 1.0);
  NormalEstimate estimate;
  for (std::size_t c = 0; c < candidates.size(); ++c) {
    for (std::size_t i = 0; i < model.constraint_count(); ++i) {
      model.predict_constraint(i, candidates[c], false, estimate);
      const double z =
          -estimate.mean / estimate.stddev + (i < problem.output_constraints.size() ? 1.0 : 0.0);
      relevance[c] *= std::isnan(z) ? 0.0 : std::exp(compute_log_probability(z).value);
    }
  }
  return relevance;
}

// Puts some coordinates on their bounds, so that a surrogate need not extrapolate to them.
void stretch_towards_bounds(const DesignProblem& problem, Vector& point) {
  constexpr double kStretch = 0.05;
  Vector moved = point;
  for (std::size_t j = 0; j < point.size(); ++j) {
    if (!std::isinf(problem.space.count_values(j))) continue;
    moved[j] = std::clamp(point[j] + kStretch * (2 * point[j] - 1), 0.0, 1.0);
  }
  if (problem.input_constraints->is_satisfied(moved)) point = std::move(moved);
}

// Chooses up to `count` points from one sample of candidates. Returns false if there are none.
bool append_refinement_points(const DesignProblem& problem, const RunIndices& runs,
                              const ProblemModel& model, std::size_t count, Points& planned,
                              Random& random, Monitor& monitor) {
  Points candidates =
      sample_new_points(problem, planned, kRefinementCandidateCount, random, monitor);
  for (Vector& candidate : candidates) stretch_towards_bounds(problem, candidate);
  Vector relevance = compute_candidate_relevance(problem, model, candidates);
  std::vector<IntegratedError> errors;
  for (const std::size_t output : problem.modelled_outputs) {
    monitor.check_cancellation();
    const ResponseModel* response = model.find_response(output);
    if (response == nullptr || candidates.empty()) continue;
    Vector weights = estimate_variance_factors(problem, runs, output, *response, candidates);
    for (std::size_t c = 0; c < weights.size(); ++c) weights[c] *= relevance[c];
    errors.emplace_back(*response, candidates, std::move(weights));
  }
  const std::size_t initial_count = planned.size();
  for (std::size_t attempt = 0;
       attempt < candidates.size() && planned.size() < initial_count + count; ++attempt) {
    monitor.check_cancellation();
    Vector reductions(candidates.size(), 1e-300);
    for (const IntegratedError& error : errors) error.add_reductions(reductions);
    for (std::size_t c = 0; c < candidates.size(); ++c) reductions[c] *= relevance[c];
    const auto best =
        static_cast<std::size_t>(std::ranges::max_element(reductions) - reductions.begin());
    relevance[best] = -1.0;
    if (problem.space.is_duplicate(candidates[best], planned)) continue;
    planned.push_back(candidates[best]);
    for (IntegratedError& error : errors) error.add_run(best);
  }
  return planned.size() > initial_count;
}

}  // namespace

void plan_refinement_runs(const DesignProblem& problem, std::size_t count, Points& planned,
                          Random& random, Monitor& monitor) {
  constexpr std::size_t kPointsPerSample = 50;
  RunIndices successful;
  for (std::size_t i = 0; i < problem.points.size(); ++i) {
    if (!problem.is_failed[i]) successful.push_back(i);
  }
  random.shuffle(successful);
  const RunIndices runs = select_representative_runs(problem, successful, kMaxRefinementRunCount);
  const std::size_t p = problem.space.size(), target_count = planned.size() + count;
  ProblemModel model(problem, runs, {Vector(p, 0.0), Vector(p, 1.0)}, monitor);
  for (std::size_t conditioned = problem.points.size(); planned.size() < target_count;) {
    monitor.report_progress(
        "suggesting runs",
        1 - static_cast<double>(target_count - planned.size()) / static_cast<double>(count));
    model.add_pending_points(
        {planned.begin() + static_cast<std::ptrdiff_t>(conditioned), planned.end()});
    conditioned = planned.size();
    const std::size_t sample_count = std::min(kPointsPerSample, target_count - planned.size());
    if (!append_refinement_points(problem, runs, model, sample_count, planned, random, monitor))
      return;
  }
}

}  // namespace difftree::detail
