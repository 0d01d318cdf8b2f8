#include "models/piecewise_linear.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/limits.hpp"
#include "models/relu_network.hpp"

namespace difftree::detail {
namespace {

void check_segments(std::int64_t segments) {
  require(segments >= 1, "K must be a positive integer, not {}", segments);
}

// Value v of the smoothed network is the sum of coefficients[i] times value i of the plain one,
// over starts[v] <= i < starts[v + 1].
struct Expansion {
  std::vector<std::size_t> starts;
  Vector coefficients;
};

Vector expand_weights(const ReluNetwork::Layer& layer, std::size_t unit,
                      const Expansion& expansion) {
  Vector weights;
  for (std::size_t j = 0; j < layer.weights.cols(); ++j) {
    const std::size_t value = layer.first_source + j;
    for (std::size_t i = expansion.starts[value]; i < expansion.starts[value + 1]; ++i) {
      weights.push_back(layer.weights(unit, j) * expansion.coefficients[i]);
    }
  }
  return weights;
}

}  // namespace

ReluNetwork make_piecewise_linear(const ReluNetwork& network, std::int64_t segments) {
  check_segments(segments);
  const auto count = static_cast<double>(segments);
  Expansion expansion{std::vector<std::size_t>(network.input_count + 1),
                      Vector(network.input_count, 1.0)};
  std::iota(expansion.starts.begin(), expansion.starts.end(), 0);
  std::size_t parameters = 0;
  const auto expand = [&](const ReluNetwork::Layer& layer, bool hidden) {
    ReluNetwork::Layer plain{expansion.starts[layer.first_source], {}, {}, {}};
    for (std::size_t unit = 0; unit < layer.units(); ++unit) {
      const Vector weights = expand_weights(layer, unit, expansion);
      const double band = hidden ? get_band(layer, unit) : 0.0;
      const std::int64_t last = band > 0 ? segments : 0;
      for (std::int64_t knot = 0; knot <= last; ++knot) {
        plain.weights.append_row(weights);
        plain.bias.push_back(layer.bias[unit] - band * (2 * static_cast<double>(knot) / count - 1));
        // The slope of the interpolant rises by half as much at the two ends of the band.
        const double rise = (knot == 0 || knot == last ? 0.5 : 1.0) / count;
        if (hidden) expansion.coefficients.push_back(band > 0 ? rise : 1.0);
        parameters += weights.size();
        require(expansion.coefficients.size() - network.input_count <= limits::kHiddenUnits &&
                    parameters <= limits::kParameters,
                "K = {} is too large: the limits are {} hinge terms and {} weights", segments,
                limits::kHiddenUnits, limits::kParameters);
      }
      expansion.starts.push_back(expansion.coefficients.size());
    }
    return plain;
  };
  ReluNetwork result;
  result.input_count = network.input_count;
  for (const auto& layer : network.hidden) result.hidden.push_back(expand(layer, true));
  result.output = expand(network.output, false);
  return result;
}

InterpolationError bound_interpolation_error(const ReluNetwork& network, std::int64_t segments) {
  check_segments(segments);
  // A hinge rises with slope at most 1, so it passes an error of its input on without growth.
  InterpolationError values{Vector(network.input_count), Vector(network.input_count)};
  const auto add_unit = [&](const ReluNetwork::Layer& layer, std::size_t unit, double own_error,
                            InterpolationError& errors) {
    double over = own_error, under = 0;
    for (std::size_t j = 0; j < layer.weights.cols(); ++j) {
      const double weight = layer.weights(unit, j);
      const double above = values.over[layer.first_source + j];
      const double below = values.under[layer.first_source + j];
      over += std::abs(weight) * (weight > 0 ? above : below);
      under += std::abs(weight) * (weight > 0 ? below : above);
    }
    errors.over.push_back(over);
    errors.under.push_back(under);
  };
  const double error_per_band = 1 / (4 * square(static_cast<double>(segments)));
  for (const ReluNetwork::Layer& layer : network.hidden) {
    for (std::size_t unit = 0; unit < layer.units(); ++unit) {
      add_unit(layer, unit, get_band(layer, unit) * error_per_band, values);
    }
  }
  InterpolationError outputs;
  for (std::size_t k = 0; k < network.output_count(); ++k) add_unit(network.output, k, 0, outputs);
  return outputs;
}

}  // namespace difftree::detail
