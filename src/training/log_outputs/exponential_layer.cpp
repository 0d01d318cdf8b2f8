#include "training/log_outputs/exponential_layer.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace difftree::detail {

double PiecewiseExponential::evaluate(double z) const {
  double value = intercept;
  for (std::size_t i = 0; i < knots.size(); ++i) value += weights[i] * std::max(z - knots[i], 0.0);
  return value;
}

PiecewiseExponential approximate_exponential(const LogTransform& transform,
                                             std::size_t unit_count) {
  const double width = transform.span() / unit_count, growth = std::expm1(width) / width;
  // A chord of exp exceeds it by at most this ratio. The factor centres that error on zero.
  const double max_ratio = growth * std::exp(1 / growth - 1);
  const double factor = transform.sign * 2 / (1 + max_ratio);
  // With a shift, the factor could change the sign of the smallest values.
  double value = (transform.shift > 0 ? transform.sign : factor) * std::exp(transform.min_z);
  PiecewiseExponential exponential{.output_index = transform.output_index,
                                   .intercept = value - transform.sign * transform.shift};
  double previous_slope = 0.0;
  for (std::size_t i = 0; i < unit_count; ++i) {
    const double knot = transform.min_z + i * width, next_value = factor * std::exp(knot + width);
    const double slope = (next_value - value) / width;
    value = next_value;
    exponential.knots.push_back(knot);
    exponential.weights.push_back(slope - std::exchange(previous_slope, slope));
  }
  return exponential;
}

void append_exponential_layer(ReluNetwork& network,
                              const std::vector<PiecewiseExponential>& exponentials) {
  ReluNetwork::Layer& output = network.output;
  ReluNetwork::Layer layer{.first_source = output.first_source};
  for (const PiecewiseExponential& exponential : exponentials) {
    for (const double knot : exponential.knots) {
      layer.weights.append_row(output.weights.row(exponential.output_index));
      layer.bias.push_back(output.bias[exponential.output_index] - knot);
    }
  }
  std::size_t column = output.weights.cols();
  Matrix weights(output.units(), column + layer.units());
  for (std::size_t k = 0; k < output.units(); ++k) {
    std::ranges::copy(output.weights.row(k), weights.row(k).begin());
  }
  for (const PiecewiseExponential& exponential : exponentials) {
    const VectorSpan row = weights.row(exponential.output_index);
    std::ranges::fill(row, 0.0);
    std::ranges::copy(exponential.weights, row.subspan(column).begin());
    column += exponential.weights.size();
    output.bias[exponential.output_index] = exponential.intercept;
  }
  output.weights = std::move(weights);
  network.hidden.push_back(std::move(layer));
}

}  // namespace difftree::detail
