#include "sequential_design/optimum_planner.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "sequential_design/acquisition.hpp"
#include "sequential_design/run_subsets.hpp"
#include "sequential_design/space_filling.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxGlobalRunCount = 200;
// Admits runs of a mixture whose fractions were rounded when they were written down.
constexpr double kSteeringInputTolerance = 1e-2;

// Less noise, relative to an output's spread, does not change the ranking of runs.
constexpr double kMinRelativeNoise = 0.02;
// Until a run is feasible, a proposal needs at least this log probability of being so.
constexpr double kMinLogFeasibility = -12.0;
// Runs within this root mean square distance per coordinate belong to one basin.
constexpr double kBasinRadius = 0.22;
// Factors on the standard deviation, near a run and when the model sees nothing left to gain.
constexpr double kLocalExploration = 0.5;
constexpr double kWideExploration = 3.0;

enum class SearchKind { global, other_basin, exploration, polish };

// The cycle of searches once the best run's neighbourhood promises no more.
constexpr std::array kConvergedSchedule{SearchKind::global,      SearchKind::other_basin,
                                        SearchKind::other_basin, SearchKind::exploration,
                                        SearchKind::other_basin, SearchKind::other_basin,
                                        SearchKind::polish};

// A point, and the improvement of the objective that is expected there.
struct Proposal {
  Vector point;
  double gain = 0.0;
};

class OptimumPlanner {
 public:
  OptimumPlanner(const DesignProblem& problem, Points& planned, Random& random, Monitor& monitor)
      : problem_(problem),
        space_(problem.space),
        planned_(planned),
        random_(random),
        monitor_(monitor),
        dimension_(space_.count_free_inputs()),
        unit_box_{Vector(space_.size(), 0.0), Vector(space_.size(), 1.0)},
        objectives_(problem.objectives) {
    rank_runs();
    global_runs_ = select_representative_runs(problem_, ranking_, kMaxGlobalRunCount);
    smooth_noisy_objectives();
    tolerance_ = compute_gain_tolerance();
    stall_count_ = count_runs_since_improvement();
  }

  // Returns false if no point is left.
  bool append_point() {
    Vector point = propose_point();
    if (!point.empty()) {
      planned_.push_back(std::move(point));
      return true;
    }
    const std::size_t count = planned_.size();
    append_farthest_points(space_, sample_new_points(problem_, planned_, 200, random_, monitor_), 1,
                           planned_, monitor_);
    return planned_.size() > count;
  }

 private:
  struct CachedModel {
    ProblemModel model;
    std::size_t planned_count;  // The length of planned_ that it is conditioned on.
  };

  // 0 for a feasible run.
  double get_violation(std::size_t run) const {
    const double tolerance =
        problem_.input_constraints->equality_count() > 0 ? kSteeringInputTolerance : 1e-9;
    return problem_.input_violations[run] > tolerance ? kInfinity : problem_.output_violations[run];
  }
  bool is_feasible(std::size_t run) const {
    return !problem_.is_failed[run] && get_violation(run) == 0;
  }
  std::span<const Vector> get_pending_points() const {
    return std::span(planned_).subspan(problem_.points.size());
  }

  void rank_runs() {
    ranking_.clear();
    for (std::size_t i = 0; i < objectives_.size(); ++i) {
      if (!problem_.is_failed[i]) ranking_.push_back(i);
    }
    std::ranges::sort(ranking_, {}, [&](std::size_t i) {
      return std::tuple(get_violation(i), objectives_[i], i);
    });
  }

  // With noise, the run with the lowest observed value is mostly the one with the lowest noise.
  void smooth_noisy_objectives() {
    const ProblemModel& model = get_global_model();
    is_noisy_ = model.compute_objective_noise() > kMinRelativeNoise;
    if (!is_noisy_) return;
    NormalEstimate estimate;
    for (const std::size_t run : ranking_) {
      model.predict_objective(problem_.points[run], false, estimate);
      if (std::isfinite(estimate.mean)) objectives_[run] = model.decode_objective(estimate.mean);
    }
    rank_runs();
  }

  // The smallest improvement that is worth a run while other regions are unexplored.
  double compute_gain_tolerance() const {
    Vector early;
    for (std::size_t i = 0; i < objectives_.size() && early.size() < 2 * dimension_ + 4; ++i) {
      if (!problem_.is_failed[i])
        early.push_back(std::abs(objectives_[i] - objectives_[ranking_[0]]));
    }
    const double spread = compute_upper_median(early);
    return 1e-3 * std::clamp(std::abs(objectives_[ranking_[0]]), 1e-4 * spread, 2 * spread);
  }

  std::size_t count_runs_since_improvement() const {
    std::size_t last = std::min(dimension_ + 1, objectives_.size() - 1);
    double best_violation = kInfinity, best_objective = kInfinity;
    for (std::size_t i = 0; i < objectives_.size(); ++i) {
      if (problem_.is_failed[i]) continue;
      if (get_violation(i) < 0.9 * best_violation ||
          (is_feasible(i) && objectives_[i] < best_objective - tolerance_)) {
        last = std::max(last, i);
        best_violation = get_violation(i);
        best_objective = objectives_[i];
      }
    }
    return objectives_.size() - 1 - last;
  }

  const ProblemModel& update_model(std::size_t key, const RunIndices& runs, const Box& box) {
    auto found = models_.find(key);
    if (found == models_.end()) {
      found = models_
                  .emplace(key, CachedModel{ProblemModel(problem_, runs, box, monitor_),
                                            problem_.points.size()})
                  .first;
    }
    CachedModel& cached = found->second;
    cached.model.add_pending_points(
        {planned_.begin() + static_cast<std::ptrdiff_t>(cached.planned_count), planned_.end()});
    cached.planned_count = planned_.size();
    return cached.model;
  }

  const ProblemModel& get_global_model() {
    return update_model(objectives_.size(), global_runs_, unit_box_);
  }

  // One set of length scales rarely suits both the whole space and the neighbourhood of an optimum.
  const ProblemModel& get_local_model(std::size_t center, const Box& region) {
    const std::size_t count = std::min(10 + 5 * dimension_, kMaxGlobalRunCount);
    if (is_noisy_ || objectives_.size() <= count) return get_global_model();
    return update_model(center, select_nearest_runs(problem_, center, count), region);
  }

  // It shrinks as runs accumulate around the centre, and grows after a long successful step.
  Box make_trust_region(std::size_t center, double max_distance) const {
    const Vector& point = problem_.points[center];
    const Vector& neighbor =
        problem_.points[select_nearest_runs(problem_, center, dimension_ + 2).back()];
    const double distance =
        std::min(std::sqrt(space_.compute_squared_distance(point, neighbor)), max_distance);
    const double radius = std::max(distance / std::sqrt(static_cast<double>(dimension_)), 1e-4);
    Box region = unit_box_;
    for (std::size_t j = 0; j < point.size(); ++j) {
      if (space_.is_categorical(j) || space_.count_values(j) == 1) continue;
      const double half_width =
          std::max(radius, space_.is_integer(j) ? space_.get_spacing(j) : 0.0);
      region.lo[j] = std::max(0.0, std::min(point[j], 1.0) - half_width);
      region.hi[j] = std::min(1.0, std::max(point[j], 0.0) + half_width);
    }
    return region;
  }

  // The predicted objective of run `center`, or of a better pending point within `max_distance`.
  std::optional<double> find_threshold(const ProblemModel& model, std::size_t center,
                                       double max_distance) const {
    NormalEstimate estimate;
    std::optional<double> threshold;
    const auto add_point = [&](const Vector& point) {
      model.predict_objective(point, false, estimate);
      threshold = std::min(threshold.value_or(kInfinity), estimate.mean);
    };
    if (is_feasible(center)) add_point(problem_.points[center]);
    for (const Vector& point : get_pending_points()) {
      bool is_eligible =
          space_.compute_squared_distance(point, problem_.points[center]) <= square(max_distance);
      for (std::size_t i = 0; is_eligible && i < model.constraint_count(); ++i) {
        model.predict_constraint(i, point, false, estimate);
        is_eligible = estimate.mean <= 0;
      }
      if (is_eligible) add_point(point);
    }
    return threshold;
  }

  Proposal make_proposal(const ProblemModel& model, const ScoredPoint& best,
                         std::optional<double> threshold) const {
    if (best.point.empty()) return {};
    if (!threshold) return {best.point, best.score > kMinLogFeasibility ? kInfinity : 0.0};
    return {best.point, model.decode_objective(*threshold) -
                            model.decode_objective(*threshold - std::exp(best.score))};
  }

  // Appends valid points around `center`, at several scales within `region`.
  void append_perturbations(const Vector& center, const Box& region, bool vary_levels,
                            std::size_t count, Points& points) {
    for (std::size_t c = 0; c < count; ++c) {
      Vector point = center;
      const double radius = std::exp(random_.draw_uniform(-3.0, 0.0)) / 2;
      for (std::size_t j = 0; j < point.size(); ++j) {
        if (space_.is_categorical(j)) {
          if (vary_levels && random_.draw_uniform() < 0.3)
            point[j] = space_.compute_quantile(j, random_.draw_uniform());
          continue;
        }
        const double spacing =
            space_.is_integer(j) && space_.count_values(j) > 1 ? space_.get_spacing(j) : 0.0;
        const double stddev = std::max(radius * (region.hi[j] - region.lo[j]), spacing / 2);
        point[j] =
            std::clamp(point[j] + stddev * random_.draw_normal(), region.lo[j], region.hi[j]);
      }
      if (problem_.input_constraints->repair_point(point)) points.push_back(std::move(point));
    }
  }

  // `separation` is the distance from `center` to the nearest better run.
  Proposal search_locally(std::size_t center, double separation) {
    const Box region = make_trust_region(center, 0.7 * separation);
    const ProblemModel& model = get_local_model(center, region);
    const std::optional<double> threshold = find_threshold(model, center, separation / 2);
    AcquisitionSearch search(problem_, model, planned_, {region, threshold, kLocalExploration},
                             monitor_);
    search.search_from(problem_.points[center], true);
    Points candidates;
    append_perturbations(problem_.points[center], region, std::isinf(separation), 40, candidates);
    search.search_candidates(candidates, 1);
    search.search_integer_neighbors();
    return make_proposal(model, search.best(), threshold);
  }

  // Whether the objective surely improves from `run` towards one of the better runs.
  bool is_on_slope_to_better_run(std::size_t run, const Points& better) {
    const Vector& point = problem_.points[run];
    const Vector& nearest = *std::ranges::min_element(better, {}, [&](const Vector& other) {
      return space_.compute_squared_distance(point, other);
    });
    Vector midpoint = point;
    for (std::size_t j = 0; j < point.size(); ++j) {
      if (space_.is_categorical(j) && point[j] != nearest[j]) return false;
      midpoint[j] = (point[j] + nearest[j]) / 2;
    }
    const ProblemModel& model = get_global_model();
    NormalEstimate estimate;
    model.predict_objective(midpoint, false, estimate);
    if (model.decode_objective(estimate.mean + estimate.stddev) > objectives_[run]) return false;
    for (std::size_t i = 0; i < model.constraint_count(); ++i) {
      model.predict_constraint(i, midpoint, false, estimate);
      if (estimate.mean > 0) return false;
    }
    return true;
  }

  Proposal search_globally(double exploration) {
    const ProblemModel& model = get_global_model();
    const std::optional<double> threshold = find_threshold(model, ranking_[0], kInfinity);
    AcquisitionSearch search(problem_, model, planned_,
                             {unit_box_, threshold, exploration, std::max(1.0, exploration)},
                             monitor_);
    Points candidates = sample_new_points(problem_, planned_, 150, random_, monitor_);
    const Vector& incumbent = problem_.points[ranking_[0]];
    append_perturbations(incumbent, unit_box_, true, 50, candidates);
    search.search_candidates(candidates, 3);
    search.search_from(incumbent, true);
    for (const CategoricalInput& input : space_.schema().categoricals) {
      constexpr std::size_t kMaxLevelStarts = 6;
      const std::size_t first = random_.draw_index(input.levels.size());
      for (std::size_t k = 0; k < std::min(input.levels.size(), kMaxLevelStarts); ++k) {
        Vector start = incumbent;
        start[input.index] = static_cast<double>((first + k) % input.levels.size());
        if (start != incumbent) search.search_from(start, false);
      }
    }
    return make_proposal(model, search.best(), threshold);
  }

  // Continues from the best run that is far from every better one and has not converged.
  Proposal search_other_basins() {
    constexpr std::size_t kMaxBasinCount = 4;
    const double min_separation = kBasinRadius * std::sqrt(static_cast<double>(dimension_));
    Points better;
    std::size_t basin_count = 0;
    for (const std::size_t run : ranking_) {
      if (!is_feasible(run) || basin_count == kMaxBasinCount) break;
      monitor_.check_cancellation();
      const double separation =
          std::sqrt(space_.compute_min_squared_distance(problem_.points[run], better));
      const bool is_new_basin = !better.empty() && separation >= min_separation &&
                                !is_on_slope_to_better_run(run, better);
      better.push_back(problem_.points[run]);
      if (!is_new_basin) continue;
      ++basin_count;
      Proposal proposal = search_locally(run, separation);
      if (proposal.gain >
          std::max(tolerance_, 0.02 * (objectives_[run] - objectives_[ranking_[0]])))
        return proposal;
    }
    return {};
  }

  // Empty if a space-filling point is the best choice. The number of runs since the last
  // improvement selects the kind of search, so the table determines it.
  Vector propose_point() {
    const std::size_t step = stall_count_ + get_pending_points().size();
    std::optional<Proposal> cached;
    const auto get_local_proposal = [&]() -> const Proposal& {
      if (!cached) cached = search_locally(ranking_[0], kInfinity);
      return *cached;
    };
    if (stall_count_ <= dimension_ + 4) {
      if (step % 3 == 2) {
        const Proposal global = search_globally(1.0);
        if (global.gain > tolerance_) return global.point;
      }
      if (get_local_proposal().gain > tolerance_) return cached->point;
    }
    const SearchKind kind = kConvergedSchedule[step % kConvergedSchedule.size()];
    if (kind == SearchKind::polish && get_local_proposal().gain > 1e-4 * tolerance_)
      return cached->point;
    if (kind == SearchKind::global) {
      const Proposal global = search_globally(1.0);
      if (global.gain > tolerance_) return global.point;
    }
    if (kind != SearchKind::exploration) {
      const Proposal other = search_other_basins();
      if (!other.point.empty()) return other.point;
      if (get_local_proposal().gain > tolerance_) return cached->point;
    }
    const Proposal exploratory = search_globally(kWideExploration);
    if (exploratory.gain > tolerance_) return exploratory.point;
    return cached && cached->gain > 1e-2 * tolerance_ ? cached->point : Vector();
  }

  const DesignProblem& problem_;
  const DesignSpace& space_;
  Points& planned_;
  Random& random_;
  Monitor& monitor_;
  std::size_t dimension_;
  Box unit_box_;
  Vector objectives_;  // Per run: observed, or predicted if there is noise.
  RunIndices
      ranking_;  // The successful runs: the feasible by objective, then the others by violation.
  RunIndices global_runs_;
  std::map<std::size_t, CachedModel> models_;  // By central run; the run count for the global one.
  bool is_noisy_ = false;
  double tolerance_ = 0.0;
  std::size_t stall_count_ = 0;
};

}  // namespace

void plan_optimization_runs(const DesignProblem& problem, std::size_t count, Points& planned,
                            Random& random, Monitor& monitor) {
  OptimumPlanner planner(problem, planned, random, monitor);
  for (std::size_t added = 0; added < count && planner.append_point(); ++added) {
    monitor.report_progress("suggesting runs",
                            static_cast<double>(added + 1) / static_cast<double>(count));
  }
}

}  // namespace difftree::detail
