// The Lipschitz constant of a network, by branch and bound on its units.
//
// Plain units are split layer by layer, so that each split is a half-space and each region a
// polytope. A region is discarded only if it is proven to have no interior, and its slope becomes
// the incumbent only if it is proven to have one.

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "certification/lipschitz/box_jacobian_bounds.hpp"
#include "certification/lipschitz/jacobian_bounds.hpp"
#include "certification/lipschitz/slope.hpp"
#include "models/relu_network.hpp"
#include "relaxation/input_splitting.hpp"
#include "relaxation/interior.hpp"

namespace difftree::detail {
namespace {

// A region whose bound is within this fraction of the best slope is not split.
constexpr double kPlainLipschitzGap = 1e-11;
constexpr double kSmoothLipschitzGap = 1e-9;
constexpr std::size_t kSamplingInterval = 64;
// Splitting the units of a smaller network proves its constant sooner than bisecting boxes does.
constexpr std::size_t kMaxUnitsWithoutBoxes = 64;

struct LipschitzProblem : LipschitzQuery {
  const FlatNetwork& network;
  std::vector<std::size_t> free;
  double gap;
  bool conic;  // Every region is a cone with its apex at the origin, which is in the box.
};

bool is_conic(const FlatNetwork& network, const Box& box) {
  for (std::size_t j = 0; j < network.inputs; ++j) {
    if (box.lo[j] > 0 || box.hi[j] < 0) return false;
  }
  return !network.smoothed &&
         std::ranges::all_of(network.preactivations, [](const AffineFormView& preactivation) {
           return preactivation.bias == 0;
         });
}

class LipschitzNodeProcessor {
 public:
  LipschitzNodeProcessor(const LipschitzProblem& problem, const Deadline& deadline,
                         Monitor& monitor)
      : problem_(problem),
        network_(problem.network),
        deadline_(deadline),
        monitor_(monitor),
        relaxation_(network_, deadline, monitor),
        bounds_(network_, problem.free, problem.norm, deadline, monitor),
        box_bounds_(network_, problem.norm),
        interior_(network_, deadline, monitor),
        slopes_(network_.unit_count()) {}

  void sample_points(LipschitzSearchState& state) {
    // Processing a node costs about one sample per few units.
    const auto sample_count =
        static_cast<int>(std::clamp<std::size_t>(network_.unit_count(), 24, 400));
    sample_slopes([&](VectorView x) { return verify_slope(x, state.best_value); }, problem_.box,
                  sample_count, deadline_, state);
  }

  BoxBound bound_box(NetworkZonotope& zonotope, std::size_t output, LipschitzSearchState& state) {
    const BoxBound result = box_bounds_.compute_bound(zonotope, output, state.best_value);
    if (result.bound <= state.best_value) return result;
    Vector x = box_bounds_.find_steep_point(zonotope, state.best_value, state.node_count);
    const double slope = x.empty() ? -kInfinity : verify_slope(x, state.best_value);
    if (slope > state.best_value * (1 + problem_.gap)) {
      state.update_incumbent(slope, std::move(x));
      sample_points(state);
    }
    return result;
  }

  void process_node(RegionNode node, LipschitzSearchState& state,
                    std::vector<RegionNode>& children) {
    Region& region = node.region;
    if (state.node_count % kSamplingInterval == kSamplingInterval - 1) {
      sample_points(state);
    }
    if (!relaxation_.tighten(
            region, network_.smoothed ? TighteningMode::unstable_units : TighteningMode::signs))
      return;
    ranges_.update_ranges(network_, region);
    const auto compute_threshold = [&] { return state.best_value * (1 + problem_.gap); };
    const double bound =
        bounds_.compute_bound(region, node.subproblem, ranges_, relaxation_, compute_threshold());
    require(std::isfinite(bound), "the network's slopes overflow");
    node.bound = std::min(node.bound, bound);
    if (node.bound <= compute_threshold()) return state.record_pruned_bound(node.bound);
    if (problem_.conic && region.splits.empty() && region.box == problem_.box) {
      return split_into_faces(node, children);
    }

    const std::optional<UnitSplit> split = select_branching_unit(region);
    const double slope = split || network_.smoothed ? kInfinity : compute_jacobian_norm(ranges_.lo);
    if (slope <= state.best_value) return;
    interior_.find_centre(region, relaxation_.rows());
    point_.evaluate_with_errors(network_, interior_.point());
    if (network_.smoothed) {
      evaluate_smooth_candidates(state);
    } else {
      // Only the newest split is checked until the region is affine.
      const std::size_t first_checked_split =
          split && !region.splits.empty() ? region.splits.size() - 1 : 0;
      if (!interior_.has_numerical_interior() ||
          !satisfies_splits(std::span(region.splits).subspan(first_checked_split))) {
        const ExactInterior::Status status = interior_.verify_interior_exactly(region);
        if (status == ExactInterior::Status::empty) return;
        if (status == ExactInterior::Status::timeout) return children.push_back(std::move(node));
      }
      if (!split) return state.update_incumbent(slope, to_vector(interior_.point()));
      state.update_incumbent(compute_current_slope(),
                             to_vector(VectorView(point_.values).first(network_.inputs)));
    }
    if (!split || node.bound <= compute_threshold()) return state.record_pruned_bound(node.bound);
    if (const std::optional<std::size_t> input = select_input_to_bisect(network_, region)) {
      return bisect_input(std::move(node), *input, children);
    }
    split_on_unit(std::move(node), *split, children);
  }

 private:
  // The slope at x, or -inf if it is unproven. Only one above `best_slope` is worth an exact proof.
  double verify_slope(VectorView x, double best_slope) {
    const double slope = compute_slope(x);
    if (slope >= 0 || network_.smoothed || !problem_.required_splits.empty()) return slope;
    // In a deep network the round-off bounds exceed the preactivations, so the signs are checked
    // exactly.
    std::ranges::fill(point_.errors, 0.0);
    const double unverified_slope = compute_current_slope();
    return unverified_slope > best_slope && has_exact_signs(network_, point_, deadline_, monitor_)
               ? unverified_slope
               : -kInfinity;
  }

  bool satisfies_splits(std::span<const UnitSplit> splits) const {
    return std::ranges::all_of(splits, [&](const UnitSplit& split) {
      return satisfies_split_strictly(network_, point_, split);
    });
  }

  double compute_jacobian_norm(VectorView slopes) {
    compute_jacobian(network_, slopes, problem_.free, adjoints_, jacobian_);
    return compute_operator_norm(jacobian_, problem_.norm);
  }

  // -inf unless the network is provably differentiable at point_.
  double compute_current_slope() {
    if (!satisfies_splits(problem_.required_splits)) return -kInfinity;
    for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
      const double preactivation = point_.preactivations[unit], band = network_.bands[unit];
      if (band == 0 && std::abs(preactivation) <= point_.errors[network_.inputs + unit] &&
          !is_locally_constant(network_.preactivations[unit])) {
        return -kInfinity;
      }
      slopes_[unit] = evaluate_smooth_hinge_slope(preactivation, band);
    }
    return compute_jacobian_norm(slopes_);
  }

  // Whether a preactivation depends only on fixed inputs and on units that are inactive near
  // point_.
  bool is_locally_constant(const AffineFormView& preactivation) const {
    const std::size_t p = network_.inputs;
    for (std::size_t source = preactivation.first; source < preactivation.end(); ++source) {
      const bool is_varying =
          source < p ? problem_.box.lo[source] < problem_.box.hi[source] : slopes_[source - p] > 0;
      if (is_varying && preactivation.weights[source - preactivation.first] != 0) return false;
    }
    return true;
  }

  double compute_slope(VectorView x) {
    point_.evaluate_with_errors(network_, x);
    return compute_current_slope();
  }

  void evaluate_smooth_candidates(LipschitzSearchState& state) {
    state.update_incumbent(compute_current_slope(), to_vector(interior_.point()));
    Vector x = to_vector(bounds_.get_maximizer());
    if (x.empty()) return;
    // The maximiser is a vertex of the region and may lie on a kink; it is then moved towards the
    // centre.
    for (const double fraction : {0.0, 1e-10, 1e-6}) {
      for (std::size_t j = 0; j < x.size(); ++j) x[j] += fraction * (interior_.point()[j] - x[j]);
      const double slope = compute_slope(x);
      state.update_incumbent(slope, x);
      if (slope >= 0) return;
    }
  }

  // Every cone intersects a face of the box. On a face the cones have no common apex, near which
  // each would need exact arithmetic.
  void split_into_faces(const RegionNode& node, std::vector<RegionNode>& children) const {
    for (const std::size_t j : problem_.free) {
      for (const double side : {node.region.box.lo[j], node.region.box.hi[j]}) {
        if (side == 0) continue;
        Box& face = children.emplace_back(node).region.box;
        face.lo[j] = face.hi[j] = side;
      }
    }
  }

  // Splits at a band's edge if the range contains one, so that slopes become affine, and otherwise
  // at the midpoint.
  std::optional<UnitSplit> make_split(const Region& region, std::size_t unit) const {
    const double lo = region.preactivations.lo[unit], hi = region.preactivations.hi[unit];
    const double band = network_.bands[unit], middle = lo + (hi - lo) / 2;
    if (band == 0) return UnitSplit{unit, 0.0, middle > 0};
    const double uncertainty =
        8 * relaxation_.bound_round_off(network_.preactivations[unit]) + 1e-11 * band;
    const double edge = std::copysign(band, middle);
    for (const double threshold : {edge, -edge, middle}) {
      const double margin =
          std::max(uncertainty, 1e-3 * (std::min(hi, band) - std::max(lo, -band)));
      if (lo + margin < threshold && threshold < hi - margin) {
        return UnitSplit{unit, threshold, middle > threshold};
      }
    }
    return std::nullopt;
  }

  // The unit whose slope range contributes most to the Jacobian's range; nullopt if none
  // contributes.
  std::optional<UnitSplit> select_branching_unit(const Region& region) {
    const auto affects_jacobian = [&](std::size_t unit) {
      return ranges_.lo[unit] < ranges_.hi[unit] && bounds_.get_sensitivities()[unit] > 0;
    };
    std::size_t first = 0;
    while (first < network_.unit_count() && !affects_jacobian(first)) ++first;
    if (first == network_.unit_count()) return std::nullopt;
    const std::size_t end = network_.smoothed
                                ? network_.unit_count()
                                : *std::ranges::upper_bound(network_.layer_starts, first);
    compute_preactivation_gradients(network_, ranges_.middle, end, gradients_);
    std::optional<UnitSplit> best;
    double max_score = -1.0;
    for (std::size_t unit = first; unit < end; ++unit) {
      if (!affects_jacobian(unit)) continue;
      double length = 0.0;
      for (const std::size_t j : problem_.free) length += square(gradients_(unit, j));
      const double score = (ranges_.hi[unit] - ranges_.lo[unit]) *
                           bounds_.get_sensitivities()[unit] * std::sqrt(length);
      if (const auto split = !(score <= max_score) ? make_split(region, unit) : std::nullopt) {
        max_score = score;
        best = split;
      }
    }
    return best;
  }

  const LipschitzProblem& problem_;
  const FlatNetwork& network_;
  const Deadline& deadline_;
  Monitor& monitor_;
  Relaxation relaxation_;
  SlopeRanges ranges_;
  JacobianBounds bounds_;
  BoxJacobianBounds box_bounds_;
  InteriorFinder interior_;
  NetworkPoint point_;
  Vector slopes_;
  Vector adjoints_;
  Matrix jacobian_;
  Matrix gradients_;
};

// A region's cost grows with all of the network's units, and a box's only with the unstable ones.
std::size_t compute_lipschitz_region_threshold(std::size_t unit_count,
                                               std::size_t free_input_count) {
  const std::size_t units_per_input = std::clamp<std::size_t>(640 / unit_count, 3, 8);
  return std::min<std::size_t>(units_per_input * free_input_count, 40);
}

std::vector<RegionNode> make_root_nodes(const LipschitzProblem& problem) {
  Region region(problem.box, problem.network.unit_count());
  region.splits = problem.required_splits;
  for (const UnitSplit& split : problem.required_splits) {
    (split.above ? region.preactivations.lo : region.preactivations.hi)[split.unit] =
        split.threshold;
  }
  // The max-norm is the largest over the outputs, each of which needs its own branching.
  std::vector<RegionNode> roots(problem.norm == Norm::max ? problem.network.outputs.size() : 1,
                                RegionNode{region});
  for (std::size_t k = 0; k < roots.size(); ++k) roots[k].subproblem = k;
  return roots;
}

}  // namespace

LipschitzBounds bound_network_lipschitz(const ReluNetwork& network, const LipschitzQuery& query,
                                        const Deadline& deadline, Monitor& monitor) {
  const FlatNetwork flat(network);
  const double gap = std::max(flat.smoothed ? kSmoothLipschitzGap : kPlainLipschitzGap,
                              16 * flat.relative_round_off);
  const bool conic = query.required_splits.empty() && is_conic(flat, query.box);
  const LipschitzProblem problem{query, flat, list_free_inputs(query.box), gap, conic};
  WorkspacePool<LipschitzNodeProcessor> processors(monitor);
  LipschitzSearchState initial_state{.best_value = query.known_lower};
  processors.get_workspace(0, problem, deadline, monitor).sample_points(initial_state);

  const SearchPolicy<RegionNode, Vector> policy{
      .process_node =
          [&](RegionNode node, LipschitzSearchState& state, std::vector<RegionNode>& children,
              std::size_t worker) {
            processors.get_workspace(worker, problem, deadline, monitor)
                .process_node(std::move(node), state, children);
          },
      .compute_pruning_threshold =
          [&](const LipschitzSearchState& state) {
            const double threshold = state.best_value * (1 + gap);
            return threshold < query.known_upper ? threshold : kInfinity;
          },
      .nodes_per_task = std::clamp<std::size_t>(8'000 / (flat.weight_count + 1), 2, 16),
      .stage = "certifying"};
  BoxPolicy<Vector> box_policy;
  // Every box around the apex of a conic network has the same unstable units.
  if (!conic && flat.layer_count() >= 2 && flat.unit_count() > kMaxUnitsWithoutBoxes) {
    box_policy.compute_region_threshold =
        std::bind_front(compute_lipschitz_region_threshold, flat.unit_count());
    box_policy.bound_box = [&](NetworkZonotope& zonotope, std::size_t output,
                               LipschitzSearchState& state, std::size_t worker) {
      return processors.get_workspace(worker, problem, deadline, monitor)
          .bound_box(zonotope, output, state);
    };
  }
  auto [result, timed_out] =
      run_input_splitting(flat, box_policy, make_root_nodes(problem), std::move(initial_state),
                          policy, deadline, monitor);
  // Moves the witness from the box's face into the interior of its cone.
  if (problem.conic) scale(result.incumbent, 0.5);
  const double upper = std::clamp(query.known_upper, result.best_value, result.bound);
  return {result.best_value, upper, std::move(result.incumbent),
          upper <= result.best_value * (1 + 2 * gap), timed_out};
}

}  // namespace difftree::detail
