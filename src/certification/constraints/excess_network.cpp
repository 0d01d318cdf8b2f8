#include "certification/constraints/excess_network.hpp"

#include <algorithm>
#include <utility>

namespace difftree::detail {
namespace {

void set_scalar_output(ReluNetwork& network, Vector weights, double bias) {
  while (!network.hidden.empty()) {
    const std::size_t units = network.hidden.back().units();
    if (max_abs(VectorView(weights).last(units)) > 0) break;
    weights.resize(weights.size() - units);
    network.hidden.pop_back();
  }
  const std::size_t value_count = weights.size();
  network.output = {0, Matrix(1, value_count, std::move(weights)), {bias}, {}};
}

// A C1 tree repeats each hinge for every output. Moving their weights onto one copy lets them
// cancel, which no bisection of the bands could prove.
void merge_repeated_units(const ReluNetwork::Layer& layer, VectorSpan weights) {
  for (std::size_t unit = 0; unit < layer.bands.size(); ++unit) {
    for (std::size_t copy = unit + 1; copy < layer.bands.size(); ++copy) {
      if (layer.bias[copy] == layer.bias[unit] && layer.bands[copy] == layer.bands[unit] &&
          std::ranges::equal(layer.weights.row(copy), layer.weights.row(unit))) {
        weights[unit] += std::exchange(weights[copy], 0.0);
      }
    }
  }
}

}  // namespace

ReluNetwork make_excess_network(const ReluNetwork& network, const ShapeConstraint& constraint) {
  const ReluNetwork::Layer& output = network.output;
  Vector weights(network.input_count + network.hidden_units());
  double bias = 0.0;
  for (const std::size_t k : list_nonzero_indices(constraint.outputs)) {
    add_scaled(VectorSpan(weights).subspan(output.first_source), constraint.outputs[k],
               output.weights.row(k));
    bias += constraint.outputs[k] * output.bias[k];
  }
  if (network.hidden.size() == 1) {
    merge_repeated_units(network.hidden[0], VectorSpan(weights).subspan(network.input_count));
  }
  const VectorSpan input_weights = VectorSpan(weights).first(network.input_count);
  if (constraint.kind == ShapeKind::value) {
    add_scaled(input_weights, 1.0, constraint.inputs);
    bias -= constraint.limit;
  } else if (constraint.kind == ShapeKind::slope) {
    add_scaled(input_weights, -constraint.limit / dot(constraint.inputs, constraint.inputs),
               constraint.inputs);
  }
  ReluNetwork excess = network;
  set_scalar_output(excess, std::move(weights), bias);
  return excess;
}

std::vector<ReluNetwork> linearize_last_layer(const ReluNetwork& network) {
  if (network.hidden.empty() || !network.hidden.back().bands.empty()) return {};
  const ReluNetwork::Layer& layer = network.hidden.back();
  const VectorView weights = network.output.weights.row(0);
  const std::size_t first_unit = weights.size() - layer.units(), p = network.input_count;
  if (max_abs(weights.subspan(p, first_unit - p)) > 0) return {};
  std::vector<std::size_t> units = list_nonzero_indices(weights.subspan(first_unit));
  std::ranges::sort(units, {}, [&](std::size_t unit) { return -layer.bias[unit]; });
  const VectorView form = layer.weights.row(units.front());
  double slope = 0.0, min_slope = 0.0, max_slope = 0.0;
  for (const std::size_t unit : units) {
    if (!std::ranges::equal(layer.weights.row(unit), form)) return {};
    slope += weights[first_unit + unit];
    min_slope = std::min(min_slope, slope);
    max_slope = std::max(max_slope, slope);
  }
  std::vector<ReluNetwork> networks;
  for (const double factor : {min_slope, max_slope}) {
    Vector inner = to_vector(weights.first(first_unit));
    add_scaled(VectorSpan(inner).subspan(layer.first_source), factor, form);
    inner.resize(weights.size());
    set_scalar_output(networks.emplace_back(network), std::move(inner), 0.0);
  }
  return networks;
}

void propagate_tangents(const FlatNetwork& network, VectorView slopes, VectorView direction,
                        Vector& tangents, Vector& preactivation_tangents) {
  tangents.assign(direction.begin(), direction.end());
  tangents.resize(network.value_count());
  preactivation_tangents.resize(network.unit_count());
  for (std::size_t unit = 0; unit < network.unit_count(); ++unit) {
    const AffineFormView& form = network.preactivations[unit];
    preactivation_tangents[unit] = dot(form.weights, VectorView(tangents).subspan(form.first));
    tangents[network.inputs + unit] = slopes[unit] * preactivation_tangents[unit];
  }
}

}  // namespace difftree::detail
