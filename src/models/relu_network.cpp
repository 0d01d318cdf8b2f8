#include "models/relu_network.hpp"

#include <algorithm>

#include "base/vectors.hpp"

namespace difftree {

std::size_t ReluNetwork::hidden_units() const {
  std::size_t count = 0;
  for (const Layer& layer : hidden) count += layer.units();
  return count;
}

bool ReluNetwork::is_smoothed() const {
  return std::ranges::any_of(hidden,
                             [](const Layer& layer) { return detail::max_abs(layer.bands) > 0; });
}

namespace detail {

NetworkEvaluator::NetworkEvaluator(const ReluNetwork& network)
    : network_(network),
      values_(network.input_count + network.hidden_units()),
      preactivations_(network.hidden_units()),
      outputs_(network.output_count()),
      adjoints_(values_.size()) {}

VectorView NetworkEvaluator::evaluate(VectorView x) {
  const auto compute_preactivation = [&](const ReluNetwork::Layer& layer, std::size_t unit) {
    return dot(layer.weights.row(unit), VectorView(values_).subspan(layer.first_source)) +
           layer.bias[unit];
  };
  std::ranges::copy(x, values_.begin());
  std::size_t index = 0;
  for (const ReluNetwork::Layer& layer : network_.hidden) {
    for (std::size_t unit = 0; unit < layer.units(); ++unit, ++index) {
      preactivations_[index] = compute_preactivation(layer, unit);
      values_[x.size() + index] =
          evaluate_smooth_hinge(preactivations_[index], get_band(layer, unit));
    }
  }
  for (std::size_t k = 0; k < outputs_.size(); ++k)
    outputs_[k] = compute_preactivation(network_.output, k);
  return outputs_;
}

void NetworkEvaluator::gradient(std::size_t output, VectorSpan result) {
  const auto pull_back = [&](const ReluNetwork::Layer& layer, std::size_t unit, double adjoint) {
    add_scaled(VectorSpan(adjoints_).subspan(layer.first_source, layer.weights.cols()), adjoint,
               layer.weights.row(unit));
  };
  std::ranges::fill(adjoints_, 0.0);
  pull_back(network_.output, output, 1.0);
  std::size_t index = preactivations_.size();
  for (auto layer = network_.hidden.rbegin(); layer != network_.hidden.rend(); ++layer) {
    for (std::size_t unit = layer->units(); unit-- > 0;) {
      const double slope =
          evaluate_smooth_hinge_slope(preactivations_[--index], get_band(*layer, unit));
      if (slope != 0) pull_back(*layer, unit, slope * adjoints_[result.size() + index]);
    }
  }
  std::copy_n(adjoints_.begin(), result.size(), result.begin());
}

}  // namespace detail
}  // namespace difftree
