#include "training/constrained/output_clamps.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "certification/constraints/excess_network.hpp"
#include "certification/constraints/network_violations.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kClampProofNodeCount = 200;
// An eliminated coefficient below this fraction of its terms is 0.
constexpr double kEliminationTolerance = 1e-12;

// a + factor * b
ShapeConstraint combine_bounds(ShapeConstraint a, double factor, const ShapeConstraint& b) {
  for (std::size_t k = 0; k < a.outputs.size(); ++k) {
    const double sum = a.outputs[k] + factor * b.outputs[k];
    a.outputs[k] = std::abs(sum) <= kEliminationTolerance * std::abs(a.outputs[k]) ? 0.0 : sum;
  }
  add_scaled(a.inputs, factor, b.inputs);
  a.limit += factor * b.limit;
  return a;
}

// For one output: whether it may equal the bound without violating `other`.
bool is_preserved_by_clamp(const ShapeConstraint& other, const ShapeConstraint& bound,
                           std::size_t output) {
  const double ratio = other.outputs[output] / bound.outputs[output];
  if (other.kind == ShapeKind::curvature) return ratio < 0;
  return other.kind == ShapeKind::value || -ratio * dot(bound.inputs, other.inputs) <= other.limit;
}

// For outputs that only bounds and equalities couple. After the equalities have determined some
// outputs, Fourier-Motzkin elimination bounds each other one in terms of the earlier ones.
std::optional<std::vector<OutputClamp>> plan_coupled_clamps(const CoupledOutputs& coupled,
                                                            std::size_t max_count) {
  std::vector<ShapeConstraint> bounds = coupled.constraints;
  std::vector<std::pair<std::size_t, ShapeConstraint>> determined;
  for (const ShapeConstraint& bound : bounds) {
    if (!bound.is_equality || max_abs(bound.outputs) == 0) continue;
    const auto [k, equality] =
        determined.emplace_back(list_nonzero_indices(bound.outputs).back(), bound);
    for (ShapeConstraint& other : bounds) {
      other = combine_bounds(other, -other.outputs[k] / equality.outputs[k], equality);
    }
  }
  std::vector<OutputClamp> clamps;
  for (auto k = coupled.outputs.rbegin(); k != coupled.outputs.rend(); ++k) {
    Vector direction(coupled.constraints[0].outputs.size());
    direction[*k] = 1.0;
    for (auto entry = determined.rbegin(); entry != determined.rend(); ++entry) {
      const Vector& weights = entry->second.outputs;
      direction[entry->first] -= dot(weights, direction) / weights[entry->first];
    }
    const std::size_t first = clamps.size();
    for (ShapeConstraint& bound : std::exchange(bounds, {})) {
      if (bound.outputs[*k] != 0) {
        clamps.push_back({std::move(bound), direction});
      } else if (max_abs(bound.outputs) > 0) {
        bounds.push_back(std::move(bound));
      }
    }
    if (clamps.size() > max_count) return std::nullopt;
    for (std::size_t a = first; a < clamps.size(); ++a) {
      for (std::size_t b = first; b < a; ++b) {
        const double factor = -clamps[a].bound.outputs[*k] / clamps[b].bound.outputs[*k];
        if (factor > 0) bounds.push_back(combine_bounds(clamps[a].bound, factor, clamps[b].bound));
      }
    }
  }
  std::ranges::reverse(clamps);
  return clamps;
}

}  // namespace

ClampPlan plan_clamps(std::span<const ShapeConstraint> constraints, std::size_t max_count) {
  ClampPlan plan;
  for (const CoupledOutputs& coupled : partition_by_outputs(constraints)) {
    const std::vector<ShapeConstraint>& list = coupled.constraints;
    const bool has_only_values =
        std::ranges::count(list, ShapeKind::value, &ShapeConstraint::kind) == std::ssize(list);
    const auto clamps = has_only_values
                            ? plan_coupled_clamps(coupled, max_count - plan.clamps.size())
                            : std::nullopt;
    if (clamps) plan.clamps.insert(plan.clamps.end(), clamps->begin(), clamps->end());
    for (const ShapeConstraint& constraint : list) {
      const bool is_bound = constraint.kind == ShapeKind::value && !constraint.is_equality;
      if (is_bound && clamps) continue;
      const auto is_preserved = [&](const ShapeConstraint& other) {
        return is_preserved_by_clamp(other, constraint, coupled.outputs[0]);
      };
      if (is_bound && coupled.outputs.size() == 1 && plan.clamps.size() < max_count &&
          std::ranges::all_of(list, is_preserved)) {
        plan.clamps.push_back({constraint, constraint.outputs});
      } else {
        plan.remaining.push_back(constraint);
      }
    }
  }
  return plan;
}

void append_clamps(ReluNetwork& network, std::span<const OutputClamp> clamps,
                   const ConstraintSpace& space, Monitor& monitor) {
  for (const auto& [bound, direction] : clamps) {
    const NetworkViolations search = search_network_violations(
        network, bound, space, {0.0, kClampProofNodeCount}, Deadline(), monitor);
    if (search.is_complete && search.worst.excess <= 0) continue;
    // The new unit is the slack max(0, -excess). The outputs give up the excess and take that.
    ReluNetwork::Layer& output = network.output;
    const ReluNetwork::Layer excess = make_excess_network(network, bound).output;
    const std::size_t value_count = network.input_count + network.hidden_units();
    Vector slack(value_count);
    add_scaled(VectorSpan(slack).first(excess.weights.cols()), -1.0, excess.weights.row(0));
    Matrix weights(output.units(), value_count + 1);
    for (std::size_t k = 0; k < output.units(); ++k) {
      const double factor = direction[k] / dot(bound.outputs, direction);
      std::ranges::copy(output.weights.row(k), weights.row(k).subspan(output.first_source).begin());
      for (std::size_t v = 0; v < value_count; ++v) {
        const double sum = weights(k, v) + factor * slack[v];
        weights(k, v) = std::abs(sum) <= 4 * kEpsilon * std::abs(weights(k, v)) ? 0.0 : sum;
      }
      weights(k, value_count) = -factor;
      output.bias[k] -= factor * excess.bias[0];
    }
    network.hidden.push_back({0, Matrix(1, value_count, std::move(slack)), {-excess.bias[0]}, {}});
    output.first_source = 0;
    output.weights = std::move(weights);
  }
}

}  // namespace difftree::detail
