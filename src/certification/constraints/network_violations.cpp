// Levels are fixed first. For slopes and curvature, plain units are then split layer by layer, so
// that each region is a polytope; a region without an interior is discarded.

#include "certification/constraints/network_violations.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "certification/constraints/excess_network.hpp"
#include "certification/constraints/network_curvature.hpp"
#include "certification/lipschitz/slope.hpp"
#include "models/relu_network.hpp"
#include "relaxation/interior.hpp"
#include "relaxation/max_decomposition.hpp"
#include "relaxation/network_lp.hpp"

namespace difftree::detail {
namespace {

using ViolationState = SearchState<ShapeViolation>;

constexpr int kViolationSampleCount = 256;
// After the first violation, a search looks for a larger one until this node count.
constexpr std::size_t kMinViolationNodeCount = 256;
// Witnesses are collected down to this fraction of the largest excess.
constexpr double kMinWitnessFraction = 0.1;
// A slope is evaluated in one node of this many, besides those in which the network is affine.
constexpr std::size_t kSlopeEvaluationInterval = 8;

struct ViolationProblem {
  const FlatNetwork& network;
  const ShapeConstraint& constraint;
  const ConstraintSpace& space;
  const NetworkSearchLimits& search_limits;
  std::vector<std::size_t> free;
  Matrix direction;     // (1, free inputs)
  Vector min_adjoints;  // For a curvature: a lower bound for each unit, in every region.

  double compute_threshold(const ViolationState& state) const {
    const bool is_decided =
        search_limits.max_witness_count == 0 && state.best_value > search_limits.tolerance &&
        (constraint.kind == ShapeKind::curvature || state.node_count >= kMinViolationNodeCount);
    const double fraction = search_limits.max_witness_count > 0 ? kMinWitnessFraction : 1.0;
    return is_decided ? kInfinity
                      : fraction * std::max(state.best_value, 0.0) + search_limits.tolerance;
  }
};

class ViolationNodeProcessor {
 public:
  ViolationNodeProcessor(const ViolationProblem& problem, const Deadline& deadline,
                         Monitor& monitor)
      : problem_(problem),
        network_(problem.network),
        kind_(problem.constraint.kind),
        relaxation_(network_, deadline, monitor),
        directional_(network_, problem.free, deadline, monitor),
        interior_(network_, deadline, monitor),
        program_(network_),
        slopes_(network_.unit_count()) {}

  void sample_points(ViolationState& state) {
    Random random(0);
    for (int sample = 0; sample < kViolationSampleCount; ++sample) {
      if (kind_ == ShapeKind::curvature) {
        evaluate_chord(random, state);
      } else {
        evaluate_point(problem_.space.draw_point(random, kind_ == ShapeKind::value ? 0.5 : 0.0),
                       state);
      }
    }
  }

  void process_node(RegionNode node, ViolationState& state, std::vector<RegionNode>& children) {
    Region& region = node.region;
    const bool is_refuted = state.best_value > problem_.search_limits.significant_excess &&
                            state.node_count >= kMinViolationNodeCount;
    if (is_refuted || state.node_count >= problem_.search_limits.max_node_count) {
      is_complete = false;
      if (kind_ == ShapeKind::slope && !is_refuted) collect_pattern(region);
      return state.record_pruned_bound(node.bound);
    }
    const bool needs_signs = kind_ == ShapeKind::slope && !network_.smoothed;
    if (!relaxation_.tighten(
            region, needs_signs ? TighteningMode::signs : TighteningMode::unstable_units)) {
      return;
    }
    ranges_.update_ranges(network_, region);
    node.bound = std::min(node.bound, compute_bound(region));
    if (node.bound <= problem_.compute_threshold(state)) {
      return state.record_pruned_bound(node.bound);
    }
    if (split_levels(node, children)) return;
    const std::optional<UnitSplit> split =
        kind_ == ShapeKind::value ? select_value_split(region) : select_layer_split(region);
    if (kind_ == ShapeKind::value) {
      evaluate_point(program_.point(), state);
    } else if (!split || state.node_count % kSlopeEvaluationInterval == 0 || network_.smoothed) {
      interior_.find_centre(region, relaxation_.rows());
      if (!split) return decide_region(std::move(node), state, children);
      if (kind_ == ShapeKind::slope) evaluate_point(interior_.point(), state);
      if (network_.smoothed) evaluate_maximizer(state);
    }
    if (split) split_on_unit(std::move(node), *split, children);
  }

  bool is_complete = true;
  std::vector<NetworkWitness> points;
  std::vector<NetworkWitness> patterns;

 private:
  double compute_bound(const Region& region) {
    adjoints_ = compute_adjoint_ranges(network_, ranges_);
    if (kind_ == ShapeKind::curvature) {
      for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
        double& lo = adjoints_.lo[network_.inputs + unit];
        lo = std::max(lo, problem_.min_adjoints[unit]);
      }
      concave_units_ =
          list_concave_units(network_, region, adjoints_, problem_.search_limits.tolerance);
      // A root with an infinite bound would be exempt from the deadline.
      return concave_units_.empty() ? 0.0 : std::numeric_limits<double>::max();
    }
    if (kind_ == ShapeKind::value) {
      program_.build_for_maximum(region, relaxation_, network_.outputs[0], {});
      double bound = program_.bound_maximum(network_.outputs[0], 1.0);
      for (int round = 0; round < 4 && network_.smoothed && bound > 0 && program_.add_tangents();
           ++round) {
        bound = program_.bound_maximum(network_.outputs[0], 1.0);
      }
      return bound;
    }
    double lo = 0.0, hi = 0.0;
    directional_.set_region(region, ranges_, relaxation_);
    directional_.set_outputs(Vector{1.0});
    directional_.compute_ranges(problem_.direction, {&lo, 1}, {&hi, 1});
    return hi;
  }

  bool split_levels(const RegionNode& node, std::vector<RegionNode>& children) const {
    const Box& box = node.region.box;
    for (const LevelGroup& group : problem_.space.groups) {
      if (box.lo[group.features[0]] == box.hi[group.features[0]]) continue;
      for (Box& child : problem_.space.split_by_level(box, group)) {
        children.emplace_back(node).region.box = std::move(child);
      }
      return true;
    }
    return false;
  }

  double get_sensitivity(std::size_t unit) const {
    return std::max(-adjoints_.lo[network_.inputs + unit], adjoints_.hi[network_.inputs + unit]);
  }

  // At a kink or at the edge of a band. Within a band, the curvature is constant, and other
  // quantities are bisected.
  std::optional<UnitSplit> make_unit_split(const Region& region, std::size_t unit) const {
    const double lo = region.preactivations.lo[unit], hi = region.preactivations.hi[unit];
    const double band = network_.bands[unit];
    if (!network_.is_unstable(unit, lo, hi) || get_sensitivity(unit) == 0) return std::nullopt;
    if (band == 0) return UnitSplit{unit, 0.0, lo + hi > 0};
    const double margin =
        8 * relaxation_.bound_round_off(network_.preactivations[unit]) + 1e-9 * band;
    if (lo + margin < -band) return UnitSplit{unit, -band, true};
    if (hi - margin > band) return UnitSplit{unit, band, false};
    if (kind_ == ShapeKind::curvature || hi - lo <= 4 * margin) return std::nullopt;
    return UnitSplit{unit, lo + (hi - lo) / 2, true};
  }

  // The unit whose relaxation contributes most to the LP's maximum.
  std::optional<UnitSplit> select_value_split(const Region& region) const {
    const VectorView values = program_.values();
    std::size_t first_clamp = network_.unit_count();
    for (std::size_t l = network_.layer_count();
         l > 1 && network_.layer_starts[l - 1] + 1 == first_clamp && !network_.smoothed; --l)
      --first_clamp;
    std::optional<UnitSplit> best;
    double max_score = -1.0;
    for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
      const std::optional<UnitSplit> split = make_unit_split(region, unit);
      if (!split) continue;
      // A clamp is a layer of one unit at the end, and either of its sides is easy to bound.
      if (unit >= first_clamp) {
        best = split;
        continue;
      }
      const double exact =
          evaluate_smooth_hinge(network_.preactivations[unit](values), network_.bands[unit]);
      const double score = get_sensitivity(unit) * std::abs(values[network_.inputs + unit] - exact);
      if (score <= max_score) continue;
      max_score = score;
      best = split;
    }
    return best;
  }

  // In the first layer that has a unit to split, the one that changes the slope most.
  std::optional<UnitSplit> select_layer_split(const Region& region) {
    propagate_tangents(network_, ranges_.middle, problem_.constraint.inputs, tangents_, gains_);
    std::optional<UnitSplit> best;
    double max_score = -1.0;
    for (std::size_t unit = 0, end = network_.unit_count(); unit < end; ++unit) {
      const std::optional<UnitSplit> split = make_unit_split(region, unit);
      if (!split) continue;
      if (!network_.smoothed) end = *std::ranges::upper_bound(network_.layer_starts, unit);
      const double score = get_sensitivity(unit) * (ranges_.hi[unit] - ranges_.lo[unit]) *
                           (kind_ == ShapeKind::slope ? std::abs(gains_[unit]) : 1.0);
      if (score <= max_score) continue;
      max_score = score;
      best = split;
    }
    return best;
  }

  // For a region in which no unit is left to split, after InteriorFinder::find_centre.
  void decide_region(RegionNode node, ViolationState& state, std::vector<RegionNode>& children) {
    if (!interior_.has_numerical_interior()) {
      if (network_.smoothed) return;
      const ExactInterior::Status status = interior_.verify_interior_exactly(node.region);
      if (status == ExactInterior::Status::empty) return;
      if (status == ExactInterior::Status::timeout) return children.push_back(std::move(node));
    }
    if (kind_ == ShapeKind::slope) {
      slopes_ = ranges_.middle;
      return record_candidate(compute_slope(), interior_.point(), state);
    }
    // The curvature of a deep smoothed network varies within the region.
    if (network_.smoothed && network_.layer_count() > 1) is_complete = false;
    ShapeViolation bend = find_concave_bend(network_, node.region, relaxation_.rows(),
                                            interior_.point(), concave_units_);
    const double excess = bend.excess;
    state.update_incumbent(excess, std::move(bend));
  }

  double compute_slope() {
    propagate_tangents(network_, slopes_, problem_.constraint.inputs, tangents_, gains_);
    return dot(network_.outputs[0].weights, tangents_);
  }

  void record_candidate(double excess, VectorView x, ViolationState& state) {
    const NetworkSearchLimits& search_limits = problem_.search_limits;
    if (search_limits.max_witness_count > 0 && excess > search_limits.tolerance) {
      points.push_back({excess, to_vector(x), {}});
    }
    if (excess <= state.best_value) return;
    const Vector direction = kind_ == ShapeKind::slope ? problem_.constraint.inputs : Vector();
    state.update_incumbent(excess, {excess, to_vector(x), direction});
  }

  void evaluate_point(VectorView x, ViolationState& state) {
    point_.evaluate_with_errors(network_, x);
    if (kind_ == ShapeKind::value) {
      return record_candidate(network_.outputs[0](point_.values), x, state);
    }
    for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
      const double z = point_.preactivations[unit], band = network_.bands[unit];
      // On a kink, the pattern may be that of no region.
      if (band == 0 && std::abs(z) < point_.errors[network_.inputs + unit]) return;
      slopes_[unit] = evaluate_smooth_hinge_slope(z, band);
    }
    record_candidate(compute_slope(), x, state);
  }

  void evaluate_maximizer(ViolationState& state) {
    if (kind_ != ShapeKind::slope || directional_.get_maximizer().empty()) return;
    Vector x = to_vector(directional_.get_maximizer());
    for (std::size_t j = 0; j < x.size(); ++j) x[j] += 1e-9 * (interior_.point()[j] - x[j]);
    evaluate_point(x, state);
  }

  void evaluate_chord(Random& random, ViolationState& state) {
    const Vector start = problem_.space.draw_point(random, 0.0);
    Vector step = problem_.space.draw_point(random, 0.0), x = start;
    add_scaled(step, -1.0, start);
    for (const LevelGroup& group : problem_.space.groups) {
      for (const std::size_t j : group.features) step[j] = 0.0;
    }
    scale(step, square(random.draw_uniform()) / 2);
    double excess = 0.0;
    for (const double weight : {-0.5, 1.0, -0.5}) {
      point_.evaluate(network_, x);
      excess += weight * network_.outputs[0](point_.values);
      add_scaled(x, 1.0, step);
    }
    add_scaled(x, -2.0, step);
    state.update_incumbent(excess, {excess, x, step});
  }

  // Maximises the slope over the undecided units by coordinate ascent. A unit's tangent depends
  // only on earlier units and its adjoint only on later ones, so one backward pass updates all.
  void collect_pattern(const Region& region) {
    const NetworkSearchLimits& search_limits = problem_.search_limits;
    if (patterns.size() >= search_limits.max_witness_count) return;
    ranges_.update_ranges(network_, region);
    slopes_ = ranges_.middle;
    for (int pass = 0; pass < 3; ++pass) {
      compute_slope();
      Vector adjoints = to_vector(network_.outputs[0].weights);
      for (std::size_t unit = network_.unit_count(); unit-- > 0;) {
        const double adjoint = adjoints[network_.inputs + unit];
        slopes_[unit] = adjoint * gains_[unit] > 0 ? ranges_.hi[unit] : ranges_.lo[unit];
        const AffineFormView& form = network_.preactivations[unit];
        add_scaled(VectorSpan(adjoints).subspan(form.first, form.weights.size()),
                   slopes_[unit] * adjoint, form.weights);
      }
    }
    const double excess = compute_slope();
    if (excess > search_limits.tolerance &&
        std::ranges::count(patterns, slopes_, &NetworkWitness::slopes) == 0) {
      patterns.push_back({excess, {}, slopes_});
    }
  }

  const ViolationProblem& problem_;
  const FlatNetwork& network_;
  ShapeKind kind_;
  Relaxation relaxation_;
  DirectionalBounds directional_;
  InteriorFinder interior_;
  NetworkLp program_;
  SlopeRanges ranges_;
  Box adjoints_;
  std::vector<std::size_t> concave_units_;
  NetworkPoint point_;
  Vector slopes_;
  Vector tangents_;
  Vector gains_;  // The tangents of the preactivations.
};

NetworkViolations run_violation_search(const ViolationProblem& problem, const Deadline& deadline,
                                       Monitor& monitor) {
  WorkspacePool<ViolationNodeProcessor> processors(monitor);
  ViolationNodeProcessor& first = processors.get_workspace(0, problem, deadline, monitor);
  ViolationState initial_state;
  first.sample_points(initial_state);
  const SearchPolicy<RegionNode, ShapeViolation> policy{
      .process_node =
          [&](RegionNode node, ViolationState& state, std::vector<RegionNode>& children,
              std::size_t worker) {
            processors.get_workspace(worker, problem, deadline, monitor)
                .process_node(std::move(node), state, children);
          },
      .compute_pruning_threshold =
          [&](const ViolationState& state) { return problem.compute_threshold(state); },
      .nodes_per_task = 1,
      .stage = "verifying"};
  const RegionNode root{Region(problem.space.box, problem.network.unit_count())};
  auto [state, timed_out] =
      run_branch_and_bound(std::vector{root}, std::move(initial_state), policy, deadline, monitor);

  NetworkViolations result{std::move(state.incumbent), state.bound, !timed_out, state.node_count,
                           std::move(first.points)};
  for (int worker = 0; worker < monitor.threads(); ++worker) {
    if (!processors.get_workspace(worker, problem, deadline, monitor).is_complete) {
      result.is_complete = false;
    }
  }
  std::ranges::stable_sort(result.witnesses, std::greater(), &NetworkWitness::excess);
  result.witnesses.resize(
      std::min(result.witnesses.size(), problem.search_limits.max_witness_count));
  result.witnesses.insert(result.witnesses.end(), first.patterns.begin(), first.patterns.end());
  return result;
}

NetworkViolations search_excess_network(const ReluNetwork& excess,
                                        const ShapeConstraint& constraint,
                                        const ConstraintSpace& space,
                                        const NetworkSearchLimits& search_limits,
                                        const Deadline& deadline, Monitor& monitor) {
  if (constraint.kind == ShapeKind::slope && search_limits.max_witness_count == 0) {
    // A clamp or an exponential on the output would otherwise be branched on last.
    const std::vector<ReluNetwork> inner = linearize_last_layer(excess);
    const auto is_proven = [&](const ReluNetwork& network) {
      const NetworkViolations result =
          search_excess_network(network, constraint, space, search_limits, deadline, monitor);
      return result.is_complete && result.worst.excess <= search_limits.tolerance;
    };
    if (!inner.empty() && std::ranges::all_of(inner, is_proven)) {
      return {.bound = search_limits.tolerance, .is_complete = true};
    }
  }
  const FlatNetwork flat(excess);
  ViolationProblem problem{flat, constraint, space, search_limits, list_free_inputs(space.box), {}};
  problem.direction = Matrix(1, problem.free.size());
  for (std::size_t c = 0; c < problem.free.size(); ++c) {
    problem.direction(0, c) = constraint.inputs[problem.free[c]];
  }
  if (constraint.kind == ShapeKind::curvature) {
    problem.min_adjoints = MaxDecomposition(flat).bound_adjoints(flat.outputs[0]).lo;
  }
  if (search_limits.max_witness_count == 0) return run_violation_search(problem, deadline, monitor);
  // On one thread, the order of the witnesses is reproducible.
  Monitor serial({1, [&](const Progress&) {
                    monitor.check_cancellation();
                    return true;
                  }});
  return run_violation_search(problem, deadline, serial);
}

}  // namespace

NetworkViolations search_network_violations(const ReluNetwork& network,
                                            const ShapeConstraint& constraint,
                                            const ConstraintSpace& space,
                                            const NetworkSearchLimits& search_limits,
                                            const Deadline& deadline, Monitor& monitor) {
  return search_excess_network(make_excess_network(network, constraint), constraint, space,
                               search_limits, deadline, monitor);
}

}  // namespace difftree::detail
