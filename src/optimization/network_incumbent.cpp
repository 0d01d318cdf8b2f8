#include "optimization/network_incumbent.hpp"

#include <algorithm>
#include <utility>

#include "base/random.hpp"
#include "base/text.hpp"
#include "problem/integer_variables.hpp"

namespace difftree::detail {
namespace {

// Gaps are relative to the objective's range over the box. The relaxation of a parabola is never
// exact, so a smoothed network needs a larger gap, which grows up to kMaxSmoothGap once the node
// count exceeds kGapGrowthNodeCount. The same holds for curved terms, whose gap is relative to the
// objective's magnitude if that is smaller.
constexpr double kPlainGap = 1e-11;
constexpr double kKinkTermGap = 1e-9;  // The cuts of abs, min and max add round-off.
constexpr double kSmoothGap = 1e-6;
constexpr double kMaxSmoothGap = 1e-3;
constexpr double kGapGrowthNodeCount = 2'000;
constexpr double kTermGapGrowthNodeCount = 20'000;
constexpr double kMaxTermGap = 1e-4;
constexpr double kMinMagnitudeFraction = 1e-3;
constexpr std::size_t kSampleCount = 64;
constexpr std::size_t kLocalSearchStartCount = 4;
constexpr int kPolishSteps = 2000;

struct ObjectiveSample {
  double value;
  std::size_t subproblem;
  Vector x;
};

TermRelaxation make_term_relaxation(const LinearProblem& problem) {
  if (problem.indicator_groups.empty()) return TermRelaxation(problem);
  LinearProblem constrained = problem;
  add_indicator_constraints(constrained);
  return TermRelaxation(constrained);
}

// An estimate of the difference that the bands make to a form, compared with plain units.
double estimate_band_effect(const FlatNetwork& network, const AffineFormView& form) {
  Vector adjoints(network.value_count());
  expand_coefficients(form, adjoints);
  backpropagate_adjoints(network, Vector(network.unit_count(), 1.0), adjoints);
  double effect = 0.0;
  for (std::size_t unit = 0; unit < network.unit_count(); ++unit) {
    effect += std::abs(adjoints[network.inputs + unit]) * network.bands[unit];
  }
  return effect;
}

// The subproblem whose constraints x violates least.
std::size_t find_nearest_subproblem(const NetworkProblem& problem, LocalSearch& local_search,
                                    VectorView x) {
  std::size_t nearest = 0;
  double min_violation = kInfinity;
  for (std::size_t i = 0; i < problem.subproblems.size() && min_violation > 0; ++i) {
    const NetworkSubproblem& subproblem = problem.subproblems[i];
    local_search.evaluate_objective(subproblem, x);
    double violation = 0.0;
    for (std::size_t j = 0; j < problem.terms.get_feature_count(); ++j) {
      violation += std::max({subproblem.box.lo[j] - x[j], x[j] - subproblem.box.hi[j], 0.0});
    }
    for (const auto& [form, lo, hi] : subproblem.constraints) {
      const double activity = form(local_search.values());
      violation += std::max({lo - activity, activity - hi, 0.0});
    }
    if (violation >= min_violation) continue;
    min_violation = violation;
    nearest = i;
  }
  return nearest;
}

std::vector<ObjectiveSample> evaluate_start_points(const NetworkProblem& problem,
                                                   LocalSearch& local_search) {
  std::vector<ObjectiveSample> samples;
  for (Vector x : problem.get_linear_problem().start_points) {
    x.resize(problem.network.inputs);
    const std::size_t index = find_nearest_subproblem(problem, local_search, x);
    const NetworkSubproblem& subproblem = problem.subproblems[index];
    for (std::size_t j = 0; j < x.size(); ++j) {
      x[j] = std::clamp(x[j], subproblem.box.lo[j], subproblem.box.hi[j]);
    }
    round_integer_point(problem.get_linear_problem(), subproblem.box, x);
    samples.push_back({local_search.evaluate_objective(subproblem, x), index, std::move(x)});
  }
  std::ranges::sort(samples, std::greater<>(), &ObjectiveSample::value);
  return samples;
}

}  // namespace

NetworkProblem::NetworkProblem(const NetworkComponents& components, const LinearProblem& problem,
                               Monitor& monitor)
    : tree(components.tree),
      terms(make_term_relaxation(problem)),
      widened_network(terms.get_variables().empty()
                          ? std::nullopt
                          : std::optional(append_unused_inputs(components.network,
                                                               terms.get_variables().size()))),
      network(widened_network ? *widened_network : components.network),
      subproblems(make_network_subproblems(components, network, terms, monitor)),
      convex_units(find_convex_units(network, subproblems)),
      is_curved(network.smoothed || terms.is_curved()) {}

Box NetworkProblem::make_fixed_box(VectorView x) const {
  Box box = get_linear_problem().space.box;
  box.lo.resize(terms.get_feature_count());
  box.hi.resize(terms.get_feature_count());
  fix_integer_variables(get_linear_problem(), x, box);
  return box;
}

bool NetworkProblem::is_leaf_reachable(std::size_t subproblem, VectorView x) const {
  const std::optional<LeafPoint>& leaf_point = subproblems[subproblem].leaf_point;
  return !leaf_point || get_linear_problem().integers.empty() ||
         find_leaf_point(*tree, make_fixed_box(x), leaf_point->leaf);
}

void NetworkProblem::update_incumbent(double value, NetworkSolution solution,
                                      NetworkSearchState& state) const {
  if (value > state.best_value && is_leaf_reachable(solution.subproblem, solution.x)) {
    state.update_incumbent(value, std::move(solution));
  }
}

double GapTolerance::compute_gap(const NetworkSearchState& state) const {
  const auto grow_gap = [&](double growth_node_count, double max_gap) {
    const double growth = square(static_cast<double>(state.node_count) / growth_node_count);
    return std::min(kSmoothGap * std::max(1.0, growth), max_gap);
  };
  const double magnitude = std::isfinite(state.best_value) ? std::abs(state.best_value) : 0.0;
  double gap =
      plain + relative_gap * magnitude + band_effect * grow_gap(kGapGrowthNodeCount, kMaxSmoothGap);
  if (curved_variation) {
    const double variation = *curved_variation > 0 ? *curved_variation : magnitude;
    gap += std::clamp(magnitude, kMinMagnitudeFraction * variation, variation) *
           (band_effect > 0 ? grow_gap(kGapGrowthNodeCount, kMaxSmoothGap)
                            : grow_gap(kTermGapGrowthNodeCount, kMaxTermGap));
  }
  return gap;
}

GapTolerance find_initial_incumbent(const NetworkProblem& problem, LocalSearch& local_search,
                                    const Deadline& deadline, NetworkSearchState& state) {
  const FlatNetwork& network = problem.network;
  const std::vector<NetworkSubproblem>& subproblems = problem.subproblems;
  Random random(0);
  std::vector<ObjectiveSample> samples;
  double round_off = 0.0;
  for (std::size_t i = 0; i < kSampleCount && (i < 2 || !deadline.is_exceeded()); ++i) {
    const std::size_t index = random.draw_index(subproblems.size());
    const Box& box = subproblems[index].box;
    Vector x(network.inputs);
    for (std::size_t j = 0; j < x.size(); ++j) {
      x[j] = std::min(random.draw_uniform(box.lo[j], box.hi[j]), box.hi[j]);
    }
    round_integer_point(problem.get_linear_problem(), box, x);
    const double value = local_search.evaluate_objective(subproblems[index], x);
    require(std::isfinite(value), "bounds: the network's values overflow in this box");
    samples.push_back({value, index, std::move(x)});
    round_off = std::max(round_off, local_search.bound_round_off(subproblems[index].objective));
  }
  std::ranges::sort(samples, std::greater<>(), &ObjectiveSample::value);
  const double variation = samples.front().value - samples.back().value;
  const bool has_terms = !problem.terms.get_variables().empty();
  const double round_off_factor = network.relative_round_off / kEpsilon;
  GapTolerance tolerance{
      .plain = (has_terms ? kKinkTermGap : kPlainGap) * variation + round_off * round_off_factor,
      .band_effect =
          std::min(variation, estimate_band_effect(network, subproblems.front().objective)),
      .relative_gap = problem.get_linear_problem().relative_gap};
  if (problem.is_curved && has_terms) {
    // The extremes of a quotient or an exponential can be far larger than its typical values.
    const std::size_t octile = samples.size() / 8;
    const double spread = samples[octile].value - samples[samples.size() - 1 - octile].value;
    tolerance.curved_variation = spread > 0 ? spread : variation;
    tolerance.plain = kPlainGap * *tolerance.curved_variation +
                      8 * kEpsilon * round_off_factor * std::abs(samples[samples.size() / 2].value);
  }

  const auto search_from = [&](std::vector<ObjectiveSample> starts, std::size_t max_start_count) {
    std::size_t start_count = 0;
    for (auto& [value, index, x] : starts) {
      if (local_search.restore_feasibility(subproblems[index], x)) {
        value = local_search.improve_point(subproblems[index], x, kLocalSearchSteps);
        problem.update_incumbent(value, {x, index}, state);
        ++start_count;
      }
      if (start_count == max_start_count || deadline.is_exceeded()) break;
    }
    return start_count;
  };
  const std::size_t start_count =
      search_from(evaluate_start_points(problem, local_search), kLocalSearchStartCount / 2);
  search_from(std::move(samples), kLocalSearchStartCount - start_count);
  return tolerance;
}

double polish_incumbent(const NetworkProblem& problem, const GapTolerance& tolerance,
                        LocalSearch& local_search, NetworkSolution& incumbent) {
  const NetworkSubproblem& subproblem = problem.subproblems[incumbent.subproblem];
  Vector& x = incumbent.x;
  if (problem.is_curved) local_search.improve_point(subproblem, x, kPolishSteps);
  const double best_value = local_search.evaluate_objective(subproblem, x);
  Vector interior_point = x;
  if (local_search.restore_feasibility(subproblem, interior_point, true) &&
      local_search.evaluate_objective(subproblem, interior_point) >=
          best_value - 1e3 * tolerance.plain) {
    x = std::move(interior_point);
  }
  x.resize(problem.terms.get_feature_count());
  if (subproblem.leaf_point) {
    const Box box = problem.make_fixed_box(x);
    const LeafPoint& leaf_point = *subproblem.leaf_point;
    move_into_leaf(*problem.tree, box,
                   problem.get_linear_problem().integers.empty()
                       ? leaf_point
                       : *find_leaf_point(*problem.tree, box, leaf_point.leaf),
                   x);
  }
  Vector variables = x;
  variables.resize(problem.network.inputs);
  const double value = local_search.evaluate_objective(subproblem, variables);
  return value + local_search.bound_round_off(subproblem.objective);
}

}  // namespace difftree::detail
