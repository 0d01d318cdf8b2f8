// Each point maximises the smallest gain over a reference point, with the objectives normalised by
// their ranges on the front (the augmented Chebyshev scalarisation). With two objectives the first
// reference points are evenly spaced between the ends. The others are the corners of the region
// that no known point dominates, the one with the largest gain first, until no gain remains.

#include "difftree/pareto.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "optimization/active_constraints.hpp"
#include "optimization/conflict.hpp"
#include "optimization/model_search.hpp"
#include "problem/expression_builder.hpp"

namespace difftree {
namespace {

using namespace detail;

// The weight of the objectives' sum, which excludes weakly dominated points.
constexpr double kAugmentationWeight = 1e-4;
// Normalised objectives that differ by less are equal.
constexpr double kFrontResolution = 1e-5;
// The fraction of an objective's optimum that breaking its ties may cost.
constexpr double kAnchorTolerance = 1e-10;

struct FrontPoint {
  Optimum optimum;
  Vector features;
  Vector values;  // Each objective times its sign, so that larger is better.
};

// The points that exceed `corner` in every objective. No known point dominates them.
struct SearchZone {
  Vector corner;
  double max_gain = kInfinity;      // An upper bound on the smallest gain over `corner`.
  std::optional<FrontPoint> point;  // Attains `max_gain`, once the zone has been solved.
};

class ParetoSearch {
 public:
  ParetoSearch(const Model& model, const ParetoOptions& options, const Control& control)
      : model_(model),
        point_count_(options.point_count),
        deadline_(options.problem.time_limit),
        monitor_(control),
        problem_(parse_problem(model, options.problem)) {
    for (const Column& column : options.maximize)
      add_objective(options, column, ObjectiveSense::maximize);
    for (const Column& column : options.minimize)
      add_objective(options, column, ObjectiveSense::minimize);
  }

  ParetoFront run() && {
    front_.status = OptimizeStatus::optimal;
    if (find_anchors()) {
      if (objectives_.size() == 2) add_evenly_spaced_points();
      fill_zones();
    }
    finish_front();
    return std::move(front_);
  }

 private:
  void add_objective(const ParetoOptions& options, const Column& column, ObjectiveSense sense) {
    OptimizeOptions single = options.problem;
    single.constraints.clear();
    (sense == ObjectiveSense::maximize ? single.maximize : single.minimize) = column;
    Expression objective = parse_problem(model_, single).objective;
    const bool is_output =
        objective.nodes.size() == 1 && objective.nodes[0].operation == Operation::output;
    front_.objective_names.push_back(is_output ? model_.outputs.names[objective.nodes[0].index]
                                               : objective.text);
    front_.senses.push_back(sense);
    objectives_.push_back(std::move(objective));
  }

  double get_sign(std::size_t k) const {
    return front_.senses[k] == ObjectiveSense::maximize ? 1.0 : -1.0;
  }

  // (the signed objective - reference) / its range
  Expression make_gain(std::size_t k, double reference) const {
    return transform_expression(objectives_[k], get_sign(k) / ranges_[k], -reference / ranges_[k]);
  }

  Expression make_gain_sum() const {
    Expression sum = make_gain(0, ideal_[0]);
    for (std::size_t k = 1; k < objectives_.size(); ++k) {
      sum = combine_expressions(Operation::add, std::move(sum), make_gain(k, ideal_[k]));
    }
    return sum;
  }

  OptimizationProblem make_problem(Expression objective,
                                   ObjectiveSense sense = ObjectiveSense::maximize) const {
    OptimizationProblem problem = problem_;
    problem.objective = std::move(objective);
    problem.sense = sense;
    return problem;
  }

  // Every point found so far is a start point, which usually gives the incumbent at once.
  std::optional<FrontPoint> solve(const OptimizationProblem& problem,
                                  std::span<const Constraint> exact_constraints = {}) {
    monitor_.report_progress("tracing the front", static_cast<double>(points_.size()) /
                                                      static_cast<double>(point_count_));
    SearchContext context{deadline_, monitor_, start_points_};
    const DeterministicProblem result =
        solve_chance_problem(model_, problem, context, exact_constraints);
    FrontPoint point{result.optimum, result.optimum.x, {}};
    if (start_points_.empty() && point.optimum.status == OptimizeStatus::infeasible) {
      explain_infeasibility(model_, problem, result, context, point.optimum);
      front_.conflict = std::move(point.optimum.conflict);
      front_.status = OptimizeStatus::infeasible;
    }
    if (point.optimum.status == OptimizeStatus::time_limit)
      front_.status = OptimizeStatus::time_limit;
    if (point.optimum.status != OptimizeStatus::optimal) return std::nullopt;
    start_points_.push_back(point.features);
    evaluate_optimum(model_, problem, point.optimum);
    for (std::size_t k = 0; k < objectives_.size(); ++k) {
      point.values.push_back(get_sign(k) *
                             evaluate_expression(objectives_[k], point.features, point.optimum.y));
      require(std::isfinite(point.values[k]),
              "the objective {} is undefined at some points within the bounds and constraints",
              quote_string(front_.objective_names[k]));
    }
    describe_point(result, exact_constraints.size(), point);
    return point;
  }

  // The point is the optimum of the first objective with the others constrained to their values, so
  // the shadow prices of those constraints are the slopes of the front.
  void describe_point(const DeterministicProblem& result, std::size_t exact_constraint_count,
                      FrontPoint& point) const {
    OptimizationProblem problem = result.problem;
    problem.objective = objectives_[0];
    problem.sense = front_.senses[0];
    const auto first_exact = problem.constraints.begin() + std::ssize(problem_.constraints);
    problem.constraints.erase(first_exact,
                              first_exact + static_cast<std::ptrdiff_t>(exact_constraint_count));
    for (std::size_t k = 1; k < objectives_.size(); ++k) {
      Constraint& constraint = problem.constraints.emplace_back();
      constraint.expression = objectives_[k];
      (get_sign(k) > 0 ? constraint.lo : constraint.hi) = get_sign(k) * point.values[k];
      constraint.expression.text =
          format_string("{} {} {:.6g}", front_.objective_names[k],
                        get_sign(k) > 0 ? ">=" : "<=", get_sign(k) * point.values[k]);
    }
    point.optimum.active_constraints = find_active_constraints(result.select_model(model_), problem,
                                                               point.features, point.optimum.y);
  }

  void set_ranges(std::span<const FrontPoint> anchors) {
    ideal_.clear();
    ranges_.clear();
    for (std::size_t k = 0; k < objectives_.size(); ++k) {
      const auto [worst, best] = std::ranges::minmax_element(
          anchors, {}, [&](const FrontPoint& point) { return point.values[k]; });
      const double range = best->values[k] - worst->values[k],
                   magnitude = std::abs(best->values[k]);
      ideal_.push_back(best->values[k]);
      ranges_.push_back(range > 1e-9 * magnitude ? range : magnitude > 0 ? magnitude : 1.0);
    }
  }

  // Finds each objective's optimum, and breaks its ties in favour of the others.
  bool find_anchors() {
    std::vector<FrontPoint> anchors;
    Vector gaps;
    for (std::size_t k = 0; k < objectives_.size(); ++k) {
      std::optional<FrontPoint> anchor = solve(make_problem(objectives_[k], front_.senses[k]));
      if (!anchor) return false;
      gaps.push_back(anchor->optimum.gap);
      anchors.push_back(std::move(*anchor));
    }
    set_ranges(anchors);
    for (std::size_t k = 0; k < objectives_.size(); ++k) {
      const double limit =
          anchors[k].values[k] - kAnchorTolerance * (ranges_[k] + std::abs(ideal_[k]));
      const Constraint tie{transform_expression(objectives_[k], get_sign(k), 0.0), limit};
      std::optional<FrontPoint> anchor = solve(make_problem(make_gain_sum()), {&tie, 1});
      if (front_.status != OptimizeStatus::optimal) return false;
      if (anchor && !is_dominated(anchor->values, anchors[k].values))
        anchors[k] = std::move(*anchor);
    }
    set_ranges(anchors);
    zones_.push_back({Vector(objectives_.size(), -kInfinity), kInfinity, std::nullopt});
    for (std::size_t k = 0; k < anchors.size(); ++k) {
      anchors[k].optimum.gap = gaps[k] / ranges_[k];
      add_point(std::move(anchors[k]));
    }
    return true;
  }

  double compute_min_gain(VectorView values, VectorView reference) const {
    double gain = kInfinity;
    for (std::size_t k = 0; k < values.size(); ++k)
      gain = std::min(gain, (values[k] - reference[k]) / ranges_[k]);
    return gain;
  }

  // Whether `other` is at least as good in every objective, to the front's resolution.
  bool is_dominated(VectorView values, VectorView other) const {
    return compute_min_gain(other, values) >= -kFrontResolution;
  }

  std::optional<FrontPoint> solve_from_reference(VectorView reference) {
    Expression min_gain;
    for (std::size_t k = 0; k < objectives_.size(); ++k) {
      if (std::isinf(reference[k])) continue;
      const Expression gain = make_gain(k, reference[k]);
      min_gain =
          min_gain.nodes.empty() ? gain : combine_expressions(Operation::minimum, min_gain, gain);
    }
    return solve(make_problem(
        combine_expressions(Operation::add, std::move(min_gain),
                            transform_expression(make_gain_sum(), kAugmentationWeight, 0.0))));
  }

  void add_point(FrontPoint point) {
    const auto dominates_point = [&](const FrontPoint& other) {
      return is_dominated(point.values, other.values);
    };
    if (std::ranges::any_of(points_, dominates_point)) return;
    std::erase_if(
        points_, [&](const FrontPoint& other) { return is_dominated(other.values, point.values); });
    split_zones(point.values);
    points_.push_back(std::move(point));
  }

  // Replaces each zone that contains `values` by one zone per objective, except the redundant ones.
  void split_zones(VectorView values) {
    std::vector<SearchZone> parts;
    std::erase_if(zones_, [&](const SearchZone& zone) {
      if (compute_min_gain(values, zone.corner) <= 0) return false;
      for (std::size_t k = 0; k < values.size(); ++k) {
        SearchZone part{zone.corner, zone.max_gain, std::nullopt};
        part.corner[k] = values[k];
        part.max_gain = std::min(part.max_gain, compute_min_gain(ideal_, part.corner));
        parts.push_back(std::move(part));
      }
      return true;
    });
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const auto contains_part = [&](const SearchZone& zone) {
        return std::ranges::equal(zone.corner, parts[i].corner, std::less_equal<>());
      };
      if (parts[i].max_gain > kFrontResolution && std::ranges::none_of(zones_, contains_part) &&
          std::ranges::none_of(std::span(parts).subspan(i + 1), contains_part)) {
        zones_.push_back(parts[i]);
      }
    }
  }

  void add_evenly_spaced_points() {
    if (points_.size() < 2) return;
    const Vector first = points_[0].values, last = points_[1].values;
    for (std::size_t i = 1; i + 1 < point_count_ && front_.status == OptimizeStatus::optimal; ++i) {
      const double fraction = static_cast<double>(i) / static_cast<double>(point_count_ - 1);
      const Vector reference{std::lerp(first[0], last[0], fraction),
                             std::lerp(first[1], last[1], fraction)};
      if (std::optional<FrontPoint> point = solve_from_reference(reference))
        add_point(std::move(*point));
    }
  }

  void fill_zones() {
    while (points_.size() < point_count_ && !zones_.empty() &&
           front_.status == OptimizeStatus::optimal) {
      const auto zone = std::ranges::max_element(zones_, {}, &SearchZone::max_gain);
      if (zone->point) {
        // The point splits this zone, unless a known point dominates it to the front's resolution.
        FrontPoint point = *zone->point;
        split_zones(point.values);
        add_point(std::move(point));
        continue;
      }
      zone->point = solve_from_reference(zone->corner);
      zone->max_gain = zone->point ? compute_min_gain(zone->point->values, zone->corner) : 0.0;
      if (zone->max_gain <= kFrontResolution) zones_.erase(zone);
    }
  }

  void finish_front() {
    std::ranges::sort(points_, {},
                      [&](const FrontPoint& point) { return get_sign(0) * point.values[0]; });
    front_.objectives = Matrix(points_.size(), objectives_.size());
    for (std::size_t i = 0; i < points_.size(); ++i) {
      for (std::size_t k = 0; k < objectives_.size(); ++k)
        front_.objectives(i, k) = get_sign(k) * points_[i].values[k];
      Optimum& optimum = front_.points.emplace_back(std::move(points_[i].optimum));
      optimum.objective = front_.objectives(i, 0);
      optimum.gap *= ranges_[0];
      optimum.bound = optimum.objective + get_sign(0) * optimum.gap;
    }
  }

  const Model& model_;
  std::size_t point_count_;
  Deadline deadline_;
  Monitor monitor_;
  OptimizationProblem problem_;
  std::vector<Expression> objectives_;
  Vector ideal_;   // The best signed value of each objective.
  Vector ranges_;  // Of each objective, over the anchors.
  std::vector<Vector> start_points_;
  std::vector<FrontPoint> points_;
  std::vector<SearchZone> zones_;
  ParetoFront front_;
};

}  // namespace

ParetoFront find_pareto_front(const Model& model, const ParetoOptions& options,
                              const Control& control) {
  if (!model.is_crisp()) throw_soft_model_error(model);
  const std::size_t objective_count = options.maximize.size() + options.minimize.size();
  require(objective_count >= 2 && objective_count <= limits::kParetoObjectives,
          "maximize and minimize must give between 2 and {} objectives in all, not {}",
          limits::kParetoObjectives, objective_count);
  require(!options.problem.maximize && !options.problem.minimize,
          "the objectives of a Pareto front belong in ParetoOptions, not in its `problem`");
  require(options.point_count >= objective_count && options.point_count <= limits::kParetoPoints,
          "the number of points must be between {}, the number of objectives, and {}, not {}",
          objective_count, limits::kParetoPoints, options.point_count);
  return ParetoSearch(model, options, control).run();
}

}  // namespace difftree
