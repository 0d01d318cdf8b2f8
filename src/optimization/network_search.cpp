// Branch and bound on the preactivations of a network's units. A smoothed unit is relaxed by chords
// and tangents, which branching refines only in the nodes that may contain the optimum. Integer
// variables and the operands of nonlinear terms are branched on by splitting the box. The units of
// a convex problem are not branched on, because their relaxation is exact.

#include "optimization/network_search.hpp"

#include <algorithm>
#include <utility>

#include "models/relu_network.hpp"
#include "optimization/box_objective_bounds.hpp"
#include "optimization/local_search.hpp"
#include "optimization/network_incumbent.hpp"
#include "optimization/node_cuts.hpp"
#include "problem/integer_variables.hpp"
#include "relaxation/input_splitting.hpp"
#include "relaxation/network_lp.hpp"
#include "solvers/branch_and_bound.hpp"

namespace difftree::detail {
namespace {

constexpr int kTangentRounds = 3;
constexpr int kTermTangentRounds = 8;
// Tangents alone close the gap of a convex problem. Each round quarters their error.
constexpr int kConvexTangentRounds = 24;
// Splitting a wider integer range tightens the relaxation less than splitting a unit does.
constexpr double kMaxEagerBranchWidth = 2;
// A curved relaxation is never exact, so an error below this fraction of a node's gap yields to a
// fractional variable.
constexpr double kMinErrorOverGap = 0.01;
// Tightening the box costs two LPs per variable that is not fixed.
constexpr std::size_t kMaxTightenedIndicators = 24;
constexpr std::size_t kMaxTightenedAuxiliaries = 64;
// Beyond this many operations one LP costs more than the branching that it saves.
constexpr double kMaxLpOperations = 3e7;

// On many inputs, a small network has fewer regions to search than boxes along its ridges.
bool is_faster_without_boxes(const FlatNetwork& network) {
  return network.inputs > 5 && network.unit_count() <= 40;
}

std::size_t compute_objective_region_threshold(std::size_t free_input_count) {
  return std::max(3 * free_input_count, free_input_count * free_input_count / 4);
}

class NodeProcessor {
 public:
  NodeProcessor(const FlatNetwork& network, const NetworkProblem& problem, const Deadline& deadline,
                Monitor& monitor)
      : network_(network),
        problem_(problem),
        subproblems_(problem.subproblems),
        deadline_(deadline),
        relaxation_(network, deadline, monitor),
        program_(network),
        cuts_(problem.terms),
        local_search_(network, problem.terms, deadline, monitor),
        slopes_(network.unit_count()),
        adjoints_(network.value_count()) {
    program_.set_deadline(deadline);
  }

  void process_node(RegionNode node, double gap, NetworkSearchState& state,
                    std::vector<RegionNode>& children) {
    Region& region = node.region;
    const NetworkSubproblem& subproblem = subproblems_[node.subproblem];
    const double min_objective = state.best_value + (problem_.is_exact() ? 0.0 : gap);
    state.record_pruned_bound(min_objective);
    if (!problem_.terms.get_variables().empty()) set_tangent_point(state.incumbent);
    if (!cuts_.relax_box(subproblem, region.box, constraints_)) return;
    constraints_.push_back({subproblem.objective, min_objective, kInfinity});
    if (!tighten_region(region)) return;
    node.bound = std::min(node.bound, relaxation_.bound_maximum(subproblem.objective, 1.0));
    const auto is_pruned = [&] { return node.bound <= state.best_value + gap; };
    if (is_pruned()) return state.record_pruned_bound(node.bound);
    if (!cuts_.relax_box(subproblem, region.box, constraints_)) return;
    if (deadline_.is_exceeded()) return children.push_back(std::move(node));

    const std::optional<std::size_t> input = select_input_to_bisect(network_, region);
    const bool is_convex = problem_.convex_units.is_convex;
    if (!is_convex && (input || !is_lp_within_budget(region))) {
      return split_without_lp(std::move(node), input, state, children);
    }
    program_.build_for_maximum(region, relaxation_, subproblem.objective, constraints_);
    for (int round = 1;; ++round) {
      node.bound = std::min(node.bound, program_.bound_maximum(subproblem.objective, 1.0));
      if (is_pruned()) return state.record_pruned_bound(node.bound);
      if (deadline_.is_exceeded()) return children.push_back(std::move(node));
      const bool has_unit_tangents =
          round < (is_convex ? kConvexTangentRounds : kTangentRounds) && program_.add_tangents();
      const bool has_term_tangents =
          round < kTermTangentRounds && cuts_.add_violated_tangents(region.box, program_);
      if (!has_term_tangents && !has_unit_tangents) break;
    }
    run_local_search(node.subproblem, to_vector(program_.point()), state);
    if (is_pruned()) return state.record_pruned_bound(node.bound);
    if (!split_at_lp_point(node, state.best_value, children))
      finish_node(std::move(node), gap, state, children);
  }

  BoxBound bound_box(NetworkZonotope& zonotope, std::size_t index, NetworkSearchState& state) {
    const NetworkSubproblem& subproblem = subproblems_[index];
    const BoxBound result = box_bounds_.compute_bound(zonotope, subproblem.objective,
                                                      subproblem.constraints, state.best_value);
    if (result.bound > state.best_value && std::isfinite(result.bound) &&
        is_box_sampled(state.node_count)) {
      run_local_search(index, box_bounds_.find_maximizer(zonotope), state);
    }
    return result;
  }

 private:
  // With its tangents at the incumbent, a convex term is exact to first order where it matters
  // most.
  void set_tangent_point(const NetworkSolution& incumbent) {
    if (incumbent.x.empty()) return cuts_.set_tangent_point({});
    local_search_.evaluate_objective(subproblems_[incumbent.subproblem], incumbent.x);
    cuts_.set_tangent_point(local_search_.values());
  }

  // A phase that follows from the constraints would take a further node to enforce in the LP.
  bool tighten_region(Region& region) {
    if (problem_.convex_units.is_convex && problem_.terms.get_variables().empty())
      return relaxation_.tighten(region, TighteningMode::signs);
    return relaxation_.tighten(region, select_tightening_mode(region.box), constraints_);
  }

  TighteningMode select_tightening_mode(const Box& box) const {
    std::size_t free_count = 0;
    for (const auto& [first, count] : problem_.get_linear_problem().indicator_groups) {
      for (std::size_t j = first; j < first + count; ++j)
        free_count += box.lo[j] < box.hi[j] ? 1 : 0;
    }
    const bool is_large = free_count > kMaxTightenedIndicators ||
                          problem_.terms.get_variables().size() > kMaxTightenedAuxiliaries;
    return is_large ? TighteningMode::unstable_units : TighteningMode::unstable_units_and_box;
  }

  void split_box(RegionNode node, std::size_t variable, double value,
                 std::vector<RegionNode>& children) const {
    auto [far_box, near_box] =
        split_variable_range(problem_.get_linear_problem(), node.region.box, variable, value);
    node.region.box = std::move(far_box);
    children.push_back(node);
    node.region.box = std::move(near_box);
    children.push_back(std::move(node));
  }

  // Branches on a fractional variable with few values, or else on the unit or term with the largest
  // weighted error, or else on any fractional variable.
  // False, with `node` unchanged, if the relaxation is exact at the LP's optimum.
  bool split_at_lp_point(RegionNode& node, double best_value, std::vector<RegionNode>& children) {
    const NetworkSubproblem& subproblem = subproblems_[node.subproblem];
    const VectorView point = program_.point();
    const LinearProblem& linear = problem_.get_linear_problem();
    if (const auto variable =
            find_fractional_variable(linear, node.region.box, point, kMaxEagerBranchWidth)) {
      split_box(std::move(node), *variable, point[*variable], children);
      return true;
    }
    expand_coefficients(subproblem.objective, adjoints_);
    program_.subtract_dual_terms(adjoints_);
    const std::optional<std::size_t> fractional =
        find_fractional_variable(linear, node.region.box, point);
    const std::pair min_score(
        fractional && problem_.is_curved ? kMinErrorOverGap * (node.bound - best_value) : 0.0, 0.0);
    std::optional<TermSplit> term_split =
        cuts_.select_split(subproblem, node.region.box, program_, adjoints_);
    if (term_split && term_split->score < min_score) term_split.reset();
    const std::optional<UnitSplit> unit_split =
        select_branching_unit(node.region, term_split ? term_split->score : min_score);
    if (unit_split) {
      split_on_unit(std::move(node), *unit_split, children);
    } else if (term_split) {
      split_box(std::move(node), term_split->variable, term_split->value, children);
    } else if (const std::optional<UnitSplit> side = find_violated_phase(node.region)) {
      node.region.splits.push_back(*side);
      children.push_back(std::move(node));
    } else if (fractional) {
      split_box(std::move(node), *fractional, point[*fractional], children);
    } else {
      return false;
    }
    return true;
  }

  // The relaxation is exact at the LP's optimum. Its rounded point can still be rejected, because a
  // leaf excludes part of its boundary; the node's other integer points then remain to be searched.
  void finish_node(RegionNode node, double gap, NetworkSearchState& state,
                   std::vector<RegionNode>& children) {
    Vector x = to_vector(program_.point());
    round_integer_point(problem_.get_linear_problem(), node.region.box, x);
    accept_lp_point(node.subproblem, x, state);
    if (node.bound > state.best_value + 1e3 * gap) {
      if (const auto variable =
              find_unfixed_integer(problem_.get_linear_problem(), node.region.box)) {
        return split_box(std::move(node), *variable, x[*variable], children);
      }
      if (!problem_.is_leaf_reachable(node.subproblem, x)) return;
    }
    state.record_pruned_bound(node.bound);
  }

  bool is_lp_within_budget(const Region& region) const {
    const auto unstable_count =
        static_cast<double>(count_unstable_units(network_, region, network_.unit_count()));
    const double variables = unstable_count + static_cast<double>(network_.inputs);
    const double entries = 8 * static_cast<double>(network_.unit_count()) * variables;
    return unstable_count * unstable_count * variables + entries <= kMaxLpOperations ||
           (unstable_count == 0 && !problem_.is_continuous_and_linear());
  }

  // Newton steps can fail at the LP's optimum x if the feasible set is narrower than the LP's
  // tolerance, so x is accepted within that tolerance.
  void accept_lp_point(std::size_t index, const Vector& x, NetworkSearchState& state) {
    const NetworkSubproblem& subproblem = subproblems_[index];
    const double value = local_search_.evaluate_objective(subproblem, x);
    for (const auto& [form, lo, hi] : subproblem.constraints) {
      const double size = relaxation_.bound_round_off(form) / network_.relative_round_off;
      const double tolerance = 10 * LinearProgram::kTolerance * size,
                   activity = form(local_search_.values());
      if (activity < lo - tolerance || activity > hi + tolerance) return;
    }
    problem_.update_incumbent(value, {x, index}, state);
  }

  void run_local_search(std::size_t index, Vector x, NetworkSearchState& state) {
    const NetworkSubproblem& subproblem = subproblems_[index];
    round_integer_point(problem_.get_linear_problem(), subproblem.box, x);
    const bool is_search_forced = state.node_count % 32 == 0;
    if (!is_search_forced && local_search_.evaluate_objective(subproblem, x) <= state.best_value)
      return;
    if (!local_search_.restore_feasibility(subproblem, x)) return;
    if (!is_search_forced && local_search_.evaluate_objective(subproblem, x) <= state.best_value)
      return;
    const double value = local_search_.improve_point(subproblem, x, kLocalSearchSteps);
    problem_.update_incumbent(value, {std::move(x), index}, state);
  }

  // Backpropagates adjoints_ with the chords' slopes, which gives the sensitivity to each unit's
  // output.
  void compute_unit_sensitivities(const Region& region) {
    for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
      slopes_[unit] = compute_chord(region.preactivations.lo[unit], region.preactivations.hi[unit],
                                    network_.bands[unit])
                          .slope;
    }
    backpropagate_adjoints(network_, slopes_, adjoints_);
  }

  // A split near `preactivation`, within the middle third of the nonlinear part of the unit's
  // range.
  std::optional<UnitSplit> make_split_near(const Region& region, std::size_t unit,
                                           double preactivation) const {
    const double lo = region.preactivations.lo[unit], hi = region.preactivations.hi[unit];
    const double band = network_.bands[unit];
    const double from = std::max(lo, -band), to = std::min(hi, band), margin = (to - from) / 3;
    const double threshold = std::clamp(preactivation, from + margin, to - margin);
    if (!(lo < threshold && threshold < hi)) return std::nullopt;
    return UnitSplit{unit, threshold, preactivation > threshold};
  }

  // The unit with the largest weighted relaxation error at the LP's optimum; nullopt if none
  // exceeds `max_score`. adjoints_ must hold the coefficients of the LP's Lagrangian.
  std::optional<UnitSplit> select_branching_unit(const Region& region,
                                                 std::pair<double, double> max_score) {
    compute_unit_sensitivities(region);
    const VectorView values = program_.values();
    std::optional<UnitSplit> best_split;
    for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
      const double lo = region.preactivations.lo[unit], hi = region.preactivations.hi[unit];
      if (!network_.is_unstable(unit, lo, hi)) continue;
      if (problem_.convex_units.is_relaxable[unit] && network_.bands[unit] == 0) continue;
      const double preactivation = network_.preactivations[unit](values);
      const double error = std::abs(values[network_.inputs + unit] -
                                    evaluate_smooth_hinge(preactivation, network_.bands[unit]));
      if (error <=
          1e-12 * (hi - lo) + 4 * relaxation_.bound_round_off(network_.preactivations[unit]))
        continue;
      const std::pair score{std::abs(adjoints_[network_.inputs + unit]) * error, error / (hi - lo)};
      if (score <= max_score) continue;
      if (const auto split = make_split_near(region, unit, preactivation)) {
        max_score = score;
        best_split = split;
      }
    }
    return best_split;
  }

  // Tightening can prove a unit's phase from rows that the LP lacks, so the LP's optimum may
  // violate that phase. Returns the proven phase as a split, which adds the missing row.
  std::optional<UnitSplit> find_violated_phase(const Region& region) const {
    for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
      const double lo = region.preactivations.lo[unit], band = network_.bands[unit];
      if (network_.is_unstable(unit, lo, region.preactivations.hi[unit])) continue;
      const bool is_active = lo >= band;
      const double preactivation = network_.preactivations[unit](program_.values());
      if (band - (is_active ? preactivation : -preactivation) <=
          4 * relaxation_.bound_round_off(network_.preactivations[unit]))
        continue;
      const auto has_row = [&](const UnitSplit& split) {
        return split.unit == unit && split.above == is_active &&
               (is_active ? split.threshold : -split.threshold) >= band;
      };
      if (std::ranges::none_of(region.splits, has_row)) {
        return UnitSplit{unit, is_active ? band : -band, is_active};
      }
    }
    return std::nullopt;
  }

  void split_without_lp(RegionNode node, std::optional<std::size_t> input,
                        NetworkSearchState& state, std::vector<RegionNode>& children) {
    const Region& region = node.region;
    if (relaxation_.polytope().maximize(relaxation_.slope()) == LpStatus::infeasible) return;
    run_local_search(node.subproblem, to_vector(relaxation_.polytope().point()), state);
    if (input) return bisect_input(std::move(node), *input, children);
    expand_coefficients(subproblems_[node.subproblem].objective, adjoints_);
    for (const AffineConstraintView& definition : subproblems_[node.subproblem].definitions) {
      const VectorView weights = definition.form.weights;
      add_scaled(VectorSpan(adjoints_).first(weights.size()), 1.0, weights);
    }
    compute_unit_sensitivities(region);
    std::optional<UnitSplit> best_split;
    double max_score = -1.0;
    for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
      const double lo = region.preactivations.lo[unit], hi = region.preactivations.hi[unit];
      const double band = network_.bands[unit];
      if (!network_.is_unstable(unit, lo, hi)) continue;
      const LinearBound chord = compute_chord(lo, hi, band);
      const double max_error_point = band * (2 * chord.slope - 1);  // Maximises chord - unit.
      const double max_error = chord.slope * max_error_point + chord.offset -
                               evaluate_smooth_hinge(max_error_point, band);
      const double score = std::abs(adjoints_[network_.inputs + unit] * max_error);
      if (const auto split =
              score > max_score ? make_split_near(region, unit, max_error_point) : std::nullopt) {
        max_score = score;
        best_split = split;
      }
    }
    if (!best_split) return state.record_pruned_bound(node.bound);
    split_on_unit(std::move(node), *best_split, children);
  }

  const FlatNetwork& network_;
  const NetworkProblem& problem_;
  const std::vector<NetworkSubproblem>& subproblems_;
  const Deadline& deadline_;
  Relaxation relaxation_;
  NetworkLp program_;
  NodeCuts cuts_;
  LocalSearch local_search_;
  BoxObjectiveBounds box_bounds_;
  std::vector<AffineConstraintView> constraints_;
  Vector slopes_;
  Vector adjoints_;
};

}  // namespace

Optimum optimize_network(const NetworkComponents& components, const LinearProblem& linear_problem,
                         const Deadline& deadline, Monitor& monitor) {
  const NetworkProblem problem(components, linear_problem, monitor);
  const FlatNetwork& network = problem.network;
  const std::vector<NetworkSubproblem>& subproblems = problem.subproblems;
  Optimum optimum;
  optimum.bound = -linear_problem.get_sign() * kInfinity;
  if (subproblems.empty()) return optimum;

  LocalSearch local_search(network, problem.terms, deadline, monitor);
  NetworkSearchState initial_state;
  const GapTolerance tolerance =
      find_initial_incumbent(problem, local_search, deadline, initial_state);
  std::vector<RegionNode> roots;
  roots.reserve(subproblems.size());
  for (std::size_t i = 0; i < subproblems.size(); ++i) {
    roots.push_back({Region(subproblems[i].box, network.unit_count()), i});
  }
  WorkspacePool<NodeProcessor> processors(monitor);
  const SearchPolicy<RegionNode, NetworkSolution> policy{
      .process_node =
          [&](RegionNode node, NetworkSearchState& state, std::vector<RegionNode>& children,
              std::size_t worker) {
            processors.get_workspace(worker, network, problem, deadline, monitor)
                .process_node(std::move(node), tolerance.compute_gap(state), state, children);
          },
      .compute_pruning_threshold =
          [&](const NetworkSearchState& state) {
            return state.best_value + tolerance.compute_gap(state);
          },
      .nodes_per_task = 2,
      .stage = "optimising"};
  BoxPolicy<NetworkSolution> box_policy{.compute_region_threshold =
                                            compute_objective_region_threshold};
  if (problem.is_continuous_and_linear() && !problem.convex_units.is_convex &&
      !is_faster_without_boxes(network)) {
    box_policy.bound_box = [&](NetworkZonotope& zonotope, std::size_t index,
                               NetworkSearchState& state, std::size_t worker) {
      return processors.get_workspace(worker, network, problem, deadline, monitor)
          .bound_box(zonotope, index, state);
    };
  }
  auto [result, timed_out] = run_input_splitting(
      network, box_policy, std::move(roots), std::move(initial_state), policy, deadline, monitor);

  if (result.incumbent.x.empty() && !timed_out) return optimum;
  optimum.status = timed_out ? OptimizeStatus::time_limit : OptimizeStatus::optimal;
  if (!result.incumbent.x.empty()) {
    result.record_pruned_bound(
        polish_incumbent(problem, tolerance, local_search, result.incumbent));
  }
  optimum.x = std::move(result.incumbent.x);
  optimum.bound = linear_problem.get_sign() * result.bound;
  return optimum;
}

}  // namespace difftree::detail
