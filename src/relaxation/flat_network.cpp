#include "relaxation/flat_network.hpp"

#include <algorithm>

#include "models/relu_network.hpp"

namespace difftree::detail {

FlatNetwork::FlatNetwork(const ReluNetwork& network)
    : inputs(network.input_count), layer_starts{0}, smoothed(network.is_smoothed()) {
  for (const ReluNetwork::Layer& layer : network.hidden) {
    for (std::size_t unit = 0; unit < layer.units(); ++unit) {
      preactivations.push_back({layer.weights.row(unit), layer.first_source, layer.bias[unit]});
      bands.push_back(get_band(layer, unit));
    }
    layer_starts.push_back(unit_count());
    weight_count += layer.weights.size();
  }
  const ReluNetwork::Layer& last = network.output;
  for (std::size_t k = 0; k < last.units(); ++k) {
    outputs.push_back({last.weights.row(k), last.first_source, last.bias[k]});
  }
  weight_count += last.weights.size();
  relative_round_off = static_cast<double>(value_count() + outputs.size() + 8) * kEpsilon / 2;
}

void NetworkPoint::evaluate(const FlatNetwork& network, VectorView x) {
  values.resize(network.value_count());
  preactivations.resize(network.unit_count());
  std::ranges::copy(x, values.begin());
  for (std::size_t unit = 0; unit < network.unit_count(); ++unit) {
    preactivations[unit] = network.preactivations[unit](values);
    values[network.inputs + unit] =
        evaluate_smooth_hinge(preactivations[unit], network.bands[unit]);
  }
}

void NetworkPoint::evaluate_with_errors(const FlatNetwork& network, VectorView x) {
  evaluate(network, x);
  errors.assign(network.value_count(), 0.0);
  for (std::size_t unit = 0; unit < network.unit_count(); ++unit) {
    const AffineFormView& preactivation = network.preactivations[unit];
    double error =
        network.relative_round_off * (std::abs(preactivation.bias) + network.bands[unit]);
    for (std::size_t i = 0; i < preactivation.weights.size(); ++i) {
      const std::size_t source = preactivation.first + i;
      const bool is_inactive =
          source >= network.inputs && preactivations[source - network.inputs] + errors[source] <
                                          -network.bands[source - network.inputs];
      if (is_inactive) continue;
      error += std::abs(preactivation.weights[i]) *
               (network.relative_round_off * std::abs(values[source]) + errors[source]);
    }
    errors[network.inputs + unit] = error;
  }
}

void backpropagate_adjoints(const FlatNetwork& network, VectorView slopes, VectorSpan adjoints) {
  for (std::size_t unit = network.unit_count(); unit-- > 0;) {
    const AffineFormView& preactivation = network.preactivations[unit];
    const double propagated = slopes[unit] * adjoints[network.inputs + unit];
    if (propagated == 0) continue;
    add_scaled(adjoints.subspan(preactivation.first, preactivation.weights.size()), propagated,
               preactivation.weights);
  }
}

void compute_preactivation_gradients(const FlatNetwork& network, VectorView slopes,
                                     std::size_t units, Matrix& gradients) {
  const std::size_t p = network.inputs;
  if (gradients.empty()) gradients = Matrix(network.unit_count(), p);
  for (std::size_t unit = 0; unit < units; ++unit) {
    const AffineFormView& preactivation = network.preactivations[unit];
    const VectorSpan gradient = gradients.row(unit);
    std::ranges::fill(gradient, 0.0);
    for (std::size_t source = preactivation.first; source < preactivation.end(); ++source) {
      const double weight = preactivation.weights[source - preactivation.first];
      if (source < p) {
        gradient[source] = weight;
      } else if (const double slope = slopes[source - p]; slope != 0) {
        add_scaled(gradient, weight * slope, gradients.row(source - p));
      }
    }
  }
}

void expand_coefficients(const AffineFormView& form, VectorSpan coefficients) {
  std::ranges::fill(coefficients, 0.0);
  std::ranges::copy(form.weights, coefficients.subspan(form.first).begin());
}

}  // namespace difftree::detail
