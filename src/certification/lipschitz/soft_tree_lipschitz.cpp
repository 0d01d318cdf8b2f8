// The Lipschitz constant of a soft tree's or forest's mean, by interval arithmetic and bisection.
//
// A node with gate g gives f = (1 - g) f_left + g f_right, so that
//     f' = (1 - g) f_left' + g f_right' + g (1 - g) (f_right - f_left) w,
// where w is the gradient of the gate's preactivation.

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "certification/lipschitz/slope.hpp"
#include "models/conversions.hpp"

namespace difftree::detail {
namespace {

// Interval bounds converge slowly, so the search ends at this relative gap, or after evaluating
// kWorkBudget Jacobian entries, which takes about a second.
constexpr double kRelativeGap = 1e-3;
constexpr double kWorkBudget = 3e8;
constexpr double kSlopeRoundOff = 256 * kEpsilon;

// In the user's units, with each level's steepness folded into its gates.
struct GatedTree {
  Matrix normals;
  Vector offsets;
  Matrix slopes;  // (leaves * m, p)
  Matrix intercepts;
};

GatedTree make_gated_tree(const SoftTree& tree, const Model& model) {
  GatedTree gated{tree.W, tree.b, tree.leaf_slope, tree.leaf_mean};
  for (std::size_t node = 0; node < tree.split_count(); ++node) {
    const double steepness = std::exp(tree.log_gamma[std::bit_width(node + 1) - 1]);
    gated.offsets[node] += unstandardize_form(gated.normals.row(node), model.inputs.scaling);
    gated.offsets[node] *= steepness;
    scale(gated.normals.row(node), steepness);
  }
  const std::size_t m = model.output_count();
  for (std::size_t row = 0; row < gated.slopes.rows(); ++row) {
    double& intercept = gated.intercepts(row / m, row % m);
    intercept += unstandardize_form(gated.slopes.row(row), model.inputs.scaling);
    intercept *= model.outputs.scaling.scale[row % m];  // The output's mean does not affect slopes.
    scale(gated.slopes.row(row), model.outputs.scaling.scale[row % m]);
  }
  return gated;
}

double sigmoid(double preactivation) { return 1 / (1 + std::exp(-preactivation)); }

// One thread's workspace.
class JacobianEnclosure {
 public:
  JacobianEnclosure(const std::vector<GatedTree>& trees, const Model& model,
                    const std::vector<std::size_t>& free, Norm norm)
      : trees_(trees),
        free_(free),
        norm_(norm),
        m_(model.output_count()),
        radii_(model.input_count()),
        input_uncertainties_(model.input_count()),
        tangent_slopes_(m_, model.input_count()),
        jacobian_(m_, free.size()),
        total_{Vector(jacobian_.size()), Vector(jacobian_.size())} {
    int depth = 0;
    for (const SoftTree& tree : model.get_soft_trees()) depth = std::max(depth, tree.depth);
    const Vector entries(jacobian_.size() + m_);
    stack_.assign(static_cast<std::size_t>(depth) + 1, {entries, entries});
  }

  double compute_slope(VectorView x) {
    centre_.assign(x.begin(), x.end());
    std::ranges::fill(radii_, 0.0);
    std::ranges::fill(tangent_slopes_.values(), 0.0);
    rounding_ = 0.0;
    enclose_jacobian();
    std::ranges::copy(total_.lo, jacobian_.values().begin());
    return compute_operator_norm(jacobian_, norm_);
  }

  // Over the box around the point last given to compute_slope.
  double compute_bound(const Box& box) {
    for (std::size_t j = 0; j < radii_.size(); ++j) {
      radii_[j] = std::max(box.hi[j] - centre_[j], centre_[j] - box.lo[j]);
    }
    // The Jacobian depends only on differences of values, whose ranges shrink when the tangent
    // plane is subtracted.
    for (std::size_t k = 0; k < m_; ++k) {
      for (std::size_t j = 0; j < free_.size(); ++j) tangent_slopes_(k, free_[j]) = jacobian_(k, j);
    }
    rounding_ = kSlopeRoundOff + static_cast<double>(radii_.size()) * kEpsilon;
    enclose_jacobian();
    for (std::size_t i = 0; i < jacobian_.size(); ++i) {
      jacobian_.values()[i] = std::max(-total_.lo[i], total_.hi[i]);
    }
    return compute_operator_norm(jacobian_, norm_) * (1 + 1e-10);
  }

  // After compute_bound: the input that contributes most to the widths of the gates' ranges.
  std::size_t select_branching_input() const {
    return *std::ranges::max_element(
        free_, {}, [&](std::size_t j) { return input_uncertainties_[j] * radii_[j]; });
  }

 private:
  void enclose_jacobian() {
    for (Vector* values : {&total_.lo, &total_.hi, &input_uncertainties_})
      std::ranges::fill(*values, 0.0);
    const double fraction = 1 / static_cast<double>(trees_.size());
    for (const GatedTree& tree : trees_) {
      enclose_subtree(tree, 0, 0, 1.0);
      add_scaled(total_.lo, fraction, stack_[0].lo);
      add_scaled(total_.hi, fraction, stack_[0].hi);
    }
  }

  // The range of an affine function minus tangent_slope . (x - centre). An empty tangent_slope is
  // 0.
  std::pair<double, double> compute_range(VectorView slope, double offset,
                                          VectorView tangent_slope) const {
    double value = offset, radius = 0.0, size = std::abs(offset);
    for (std::size_t j = 0; j < slope.size(); ++j) {
      value += slope[j] * centre_[j];
      size += std::abs(slope[j] * centre_[j]);
      radius +=
          std::abs(tangent_slope.empty() ? slope[j] : slope[j] - tangent_slope[j]) * radii_[j];
    }
    radius += rounding_ * (size + radius);
    return {value - radius, value + radius};
  }

  // Stores the ranges of the node's Jacobian, then of its values, in stack_[slot]. `probability` is
  // an upper bound on the probability of reaching the node.
  void enclose_subtree(const GatedTree& tree, std::size_t node, std::size_t slot,
                       double probability) {
    const std::size_t n = free_.size(), values = m_ * n;
    Box& current = stack_[slot];
    if (node >= tree.offsets.size()) {
      const std::size_t leaf = node - tree.offsets.size();
      for (std::size_t k = 0; k < m_; ++k) {
        const VectorView slope = tree.slopes.row(leaf * m_ + k);
        for (std::size_t j = 0; j < n; ++j)
          current.lo[k * n + j] = current.hi[k * n + j] = slope[free_[j]];
        std::tie(current.lo[values + k], current.hi[values + k]) =
            compute_range(slope, tree.intercepts(leaf, k), tangent_slopes_.row(k));
      }
      return;
    }
    const VectorView normal = tree.normals.row(node);
    const auto [minimum, maximum] = compute_range(normal, tree.offsets[node], {});
    const double low = sigmoid(minimum), high = sigmoid(maximum);
    enclose_subtree(tree, 2 * node + 1, slot, probability * (1 - low));
    enclose_subtree(tree, 2 * node + 2, slot + 1, probability * high);
    const Box& right = stack_[slot + 1];
    const double at_least = low * sigmoid(-minimum), at_most = high * sigmoid(-maximum);
    const double min_gate_slope = std::min(at_least, at_most);
    const double max_gate_slope = minimum < 0 && maximum > 0 ? 0.25 : std::max(at_least, at_most);
    const auto mix_children = [&](std::size_t i) {
      const double lo = right.lo[i] - current.lo[i], hi = right.hi[i] - current.hi[i];
      current.lo[i] += std::min(low * lo, high * lo);
      current.hi[i] += std::max(low * hi, high * hi);
    };
    double uncertainty = 0.0;
    for (std::size_t k = 0; k < m_; ++k) {
      const double min_difference = right.lo[values + k] - current.hi[values + k];
      const double max_difference = right.hi[values + k] - current.lo[values + k];
      const double lo = std::min(min_gate_slope * min_difference, max_gate_slope * min_difference);
      const double hi = std::max(min_gate_slope * max_difference, max_gate_slope * max_difference);
      uncertainty += hi - lo;
      mix_children(values + k);
      for (std::size_t j = 0; j < n; ++j) {
        const double weight = normal[free_[j]];
        mix_children(k * n + j);
        current.lo[k * n + j] += std::min(weight * lo, weight * hi);
        current.hi[k * n + j] += std::max(weight * lo, weight * hi);
      }
    }
    if (maximum == minimum) return;
    uncertainty *= probability * norm(normal) / (maximum - minimum);
    for (const std::size_t j : free_) input_uncertainties_[j] += uncertainty * std::abs(normal[j]);
  }

  const std::vector<GatedTree>& trees_;
  const std::vector<std::size_t>& free_;
  Norm norm_;
  std::size_t m_;
  double rounding_ = 0.0;
  Vector centre_;
  Vector radii_;
  Vector input_uncertainties_;
  Matrix tangent_slopes_;
  Matrix jacobian_;
  Box total_;
  std::vector<Box> stack_;
};

struct BoxNode {
  Box box;
  double bound = kInfinity;

  std::size_t estimate_memory_bytes() const {
    constexpr std::size_t kAllocatorOverhead = 32;
    return 2 * sizeof(BoxNode) + kAllocatorOverhead + 2 * box.lo.size() * sizeof(double);
  }
};

void process_box_node(BoxNode node, JacobianEnclosure& enclosure, LipschitzSearchState& state,
                      std::vector<BoxNode>& children) {
  Vector midpoint = compute_midpoint(node.box);
  const double slope = enclosure.compute_slope(midpoint);
  const double bound = enclosure.compute_bound(node.box);
  require(std::isfinite(bound), "bounds: the model's slopes overflow in this box");
  node.bound = std::min(node.bound, bound);
  const std::size_t input = enclosure.select_branching_input();
  children.emplace_back(node).box.hi[input] = midpoint[input];
  children.emplace_back(std::move(node)).box.lo[input] = midpoint[input];
  state.update_incumbent(slope, std::move(midpoint));
}

}  // namespace

LipschitzBounds bound_soft_tree_lipschitz(const Model& model, const SoftEnsemble& ensemble,
                                          const Box& box, Norm norm, const Deadline& deadline,
                                          Monitor& monitor) {
  const std::vector<std::size_t> free = list_free_inputs(box);
  std::vector<GatedTree> trees;
  double work = 0.0;
  for (const SoftTree& tree : ensemble.trees) {
    trees.push_back(make_gated_tree(tree, model));
    work += static_cast<double>(tree.leaf_count() *
                                (30 + 4 * model.output_count() * (model.input_count() + 2)));
  }
  WorkspacePool<JacobianEnclosure> enclosures(monitor);
  const auto get_enclosure = [&](std::size_t worker) -> JacobianEnclosure& {
    return enclosures.get_workspace(worker, trees, model, free, norm);
  };
  const auto sample_points = [&](LipschitzSearchState& state) {
    const auto compute_slope = [&](VectorView x) {
      monitor.check_cancellation();
      return get_enclosure(0).compute_slope(x);
    };
    const int sample_count = static_cast<int>(std::clamp(kWorkBudget / 8 / work, 16.0, 1000.0));
    sample_slopes(compute_slope, box, sample_count, deadline, state);
  };
  LipschitzSearchState initial_state;
  sample_points(initial_state);

  const SearchPolicy<BoxNode, Vector> policy{
      .process_node =
          [&](BoxNode node, LipschitzSearchState& state, std::vector<BoxNode>& children,
              std::size_t worker) {
            process_box_node(std::move(node), get_enclosure(worker), state, children);
          },
      .compute_pruning_threshold =
          [&](const LipschitzSearchState& state) {
            const bool is_over_budget =
                static_cast<double>(state.node_count) * (work + 500) > kWorkBudget;
            return is_over_budget ? std::numeric_limits<double>::max()
                                  : state.best_value * (1 + kRelativeGap);
          },
      .nodes_per_task = static_cast<std::size_t>(std::clamp(5e4 / work, 1.0, 32.0)),
      .stage = "certifying"};
  auto [result, timed_out] = run_branch_and_bound(
      std::vector{BoxNode{box}}, std::move(initial_state), policy, deadline, monitor);
  sample_points(result);
  return {result.best_value, std::max(result.best_value, result.bound), std::move(result.incumbent),
          result.bound <= result.best_value * (1 + 1e-9), timed_out};
}

}  // namespace difftree::detail
