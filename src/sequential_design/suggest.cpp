#include "difftree/suggest.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "sequential_design/optimum_planner.hpp"
#include "sequential_design/refinement_planner.hpp"
#include "sequential_design/space_filling.hpp"

namespace difftree {
namespace detail {
namespace {

// Each pending point is a row of every model, so further points only fill the space.
constexpr std::size_t kMaxModelledPendingCount = 256;

// The runs that precede the first model.
std::size_t compute_initial_design_size(const DesignSpace& space, bool has_objective) {
  std::size_t size = space.count_free_inputs() + 2;
  if (!has_objective) size *= 4;
  constexpr std::size_t kMaxCoveredLevelCount = 20;
  for (const CategoricalInput& input : space.schema().categoricals) {
    size = std::max(size, std::min(input.levels.size(), kMaxCoveredLevelCount));
  }
  return size;
}

// Appends points until `planned` has `target_count`, or none is left.
void fill_design_space(const DesignProblem& problem, std::size_t target_count, Points& planned,
                       Random& random, Monitor& monitor) {
  while (planned.size() < target_count) {
    const std::size_t count = planned.size(), missing = target_count - count;
    append_farthest_points(problem.space,
                           sample_new_points(problem, planned, 200 + 2 * missing, random, monitor),
                           missing, planned, monitor);
    if (planned.size() == count) return;
  }
}

// The hypercube depends only on the seed and its size, so calls for one run at a time complete it.
void append_initial_design(const DesignProblem& problem, bool seeks_optimum,
                           std::size_t design_size, std::size_t target_count, std::uint64_t seed,
                           Points& planned, Monitor& monitor) {
  Random random(seed);
  Points design =
      make_latin_hypercube(problem, std::max(design_size, target_count), random, monitor);
  // Few points of a hypercube in several dimensions are far from every bound, so a search for an
  // optimum starts with one that is.
  if (seeks_optimum && planned.empty() && target_count <= design_size) {
    Vector point = problem.space.draw_point(random);
    for (std::size_t j = 0; j < point.size(); ++j) {
      if (!problem.space.is_categorical(j)) point[j] = 0.5 + 0.3 * (point[j] - 0.5);
    }
    if (target_count > 0 && problem.input_constraints->repair_point(point))
      planned.push_back(std::move(point));
  }
  append_farthest_points(problem.space, design, target_count - planned.size(), planned, monitor);
}

}  // namespace
}  // namespace detail

Matrix suggest_runs(const SimulatorProblem& problem, const RunTable& runs,
                    const SuggestOptions& options, const Control& control) {
  using namespace detail;
  require(options.run_count <= limits::kSuggestedRuns,
          "the number of runs to suggest is {}; the limit is {}", options.run_count,
          limits::kSuggestedRuns);
  require(options.pending.rows() <= limits::kSuggestedRuns, "pending has {} rows; the limit is {}",
          options.pending.rows(), limits::kSuggestedRuns);
  Monitor monitor(control);
  const DesignProblem design(problem, runs);
  Points planned = design.points;
  for (Vector& point : design.encode_rows(options.pending, "pending"))
    planned.push_back(std::move(point));
  const std::size_t known_count = planned.size(), target_count = known_count + options.run_count;
  Random random(options.seed, known_count + 1);

  const bool seeks_optimum = problem.maximize || problem.minimize;
  const std::size_t design_size = compute_initial_design_size(design.space, seeks_optimum);
  const auto success_count = static_cast<std::size_t>(std::ranges::count(design.is_failed, false));
  const bool has_model =
      success_count >= 3 || (success_count > 0 && runs.size() >= 2 * design_size);
  if (known_count < design_size || (runs.size() == 0 && options.run_count > 1)) {
    append_initial_design(design, seeks_optimum, design_size,
                          has_model ? std::min(design_size, target_count) : target_count,
                          options.seed, planned, monitor);
  }
  const std::size_t modelled_end = std::min(target_count, runs.size() + kMaxModelledPendingCount);
  if (has_model && planned.size() < modelled_end && design.space.count_free_inputs() > 0) {
    const auto plan_runs = design.objective ? plan_optimization_runs : plan_refinement_runs;
    plan_runs(design, modelled_end - planned.size(), planned, random, monitor);
  }
  fill_design_space(design, target_count, planned, random, monitor);
  require(!planned.empty() || options.run_count == 0,
          "no point within the inputs' ranges was found that satisfies the constraints {}",
          quote_list(problem.constraints));

  Matrix suggestions(0, design.space.size());
  for (std::size_t i = known_count; i < planned.size(); ++i)
    suggestions.append_row(design.space.decode_point(planned[i]));
  return suggestions;
}

RunHistory evaluate_runs(const SimulatorProblem& problem, const RunTable& runs) {
  constexpr double kInputTolerance = 1e-9;
  // A failed run may return only some outputs, so an unknown name is an error from the 8th run on.
  constexpr std::size_t kMaxPartialRunCount = 7;
  const detail::DesignProblem design(problem, runs, kMaxPartialRunCount);
  const double sign = problem.maximize ? -1.0 : 1.0;
  struct Replicates {
    double objective_sum = 0.0;
    double count = 0.0;
  };
  std::map<Vector, Replicates> replicates;
  RunHistory history;
  double best = std::numeric_limits<double>::quiet_NaN();
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const bool is_feasible =
        design.input_violations[i] <= kInputTolerance && design.output_violations[i] == 0;
    history.statuses.push_back(design.is_failed[i] ? RunStatus::failed
                               : is_feasible       ? RunStatus::feasible
                                                   : RunStatus::infeasible);
    if (history.statuses[i] == RunStatus::feasible) best = std::fmin(best, design.objectives[i]);
    history.objectives.push_back(sign * design.objectives[i]);
    history.best_objectives.push_back(sign * best);
    if (design.is_failed[i]) continue;
    Replicates& group = replicates[design.points[i]];
    group.objective_sum += design.objectives[i];
    ++group.count;
  }
  double best_mean = detail::kInfinity;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (history.statuses[i] != RunStatus::feasible) continue;
    const auto [objective_sum, count] = replicates[design.points[i]];
    if (objective_sum / count < best_mean) {
      best_mean = objective_sum / count;
      history.best_index = i;
    }
  }
  return history;
}

}  // namespace difftree
