#include "training/network/net.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"

namespace difftree::detail {

Net::Net(std::size_t inputs, const std::vector<std::size_t>& widths, std::size_t outputs, bool skip)
    : inputs_(inputs), skip_(skip) {
  std::size_t first_source = 0, end = 1 + inputs, weight_count = 0;
  for (std::size_t l = 0; l <= widths.size(); ++l) {
    const std::size_t units = l < widths.size() ? widths[l] : outputs;
    const std::size_t first_unit = skip ? end : end + 1;
    layers_.push_back({units, first_source, end - first_source, first_unit, weight_count});
    weight_count += units * (end - first_source);
    if (!skip) first_source = end;
    end = first_unit + units;
  }
  weights.resize(weight_count);
  bands.resize(end);
}

std::vector<std::size_t> Net::widths() const {
  std::vector<std::size_t> result;
  for (std::size_t l = 0; l < depth(); ++l) result.push_back(layers_[l].units);
  return result;
}

std::size_t Net::hidden_unit_count() const {
  std::size_t count = 0;
  for (std::size_t l = 0; l < depth(); ++l) count += layers_[l].units;
  return count;
}

VectorSpan Net::get_incoming_weights(std::size_t layer, std::size_t unit) {
  const Layer& shape = layers_[layer];
  return VectorSpan(weights).subspan(shape.first_weight + unit * shape.sources, shape.sources);
}

VectorView Net::get_incoming_weights(std::size_t layer, std::size_t unit) const {
  const Layer& shape = layers_[layer];
  return VectorView(weights).subspan(shape.first_weight + unit * shape.sources, shape.sources);
}

std::vector<std::size_t> Net::list_outgoing_weights(std::size_t value) const {
  std::vector<std::size_t> positions;
  for (const Layer& layer : layers_) {
    if (value < layer.first_source || value >= layer.first_source + layer.sources) continue;
    for (std::size_t unit = 0; unit < layer.units; ++unit) {
      positions.push_back(layer.first_weight + unit * layer.sources + value - layer.first_source);
    }
  }
  return positions;
}

Net Net::copy_with_units(std::size_t layer, const std::vector<std::size_t>& kept,
                         std::size_t added) const {
  std::vector<std::size_t> new_widths = widths();
  new_widths[layer] = kept.size() + added;
  Net copy(inputs_, new_widths, outputs(), skip_);

  const std::size_t first = layers_[layer].first_unit, none = value_count();
  std::vector<std::size_t> origin(first);  // Of each of the copy's values.
  std::iota(origin.begin(), origin.end(), 0);
  for (const std::size_t unit : kept) origin.push_back(first + unit);
  origin.insert(origin.end(), added, none);
  for (std::size_t v = first + layers_[layer].units; v < none; ++v) origin.push_back(v);

  for (std::size_t l = 0; l < layers_.size(); ++l) {
    const Layer& to = copy.layers_[l];
    for (std::size_t unit = 0; unit < to.units; ++unit) {
      const std::size_t value = origin[to.first_unit + unit];
      if (value == none) continue;
      copy.bands[to.first_unit + unit] = bands[value];
      const VectorView from = get_incoming_weights(l, value - layers_[l].first_unit);
      const VectorSpan into = copy.get_incoming_weights(l, unit);
      for (std::size_t s = 0; s < to.sources; ++s) {
        const std::size_t source = origin[to.first_source + s];
        if (source != none) into[s] = from[source - layers_[l].first_source];
      }
    }
  }
  return copy;
}

Net Net::copy_with_outputs(std::size_t outputs) const {
  Net copy(inputs_, widths(), outputs, skip_);
  std::copy_n(weights.begin(), output_layer().first_weight, copy.weights.begin());
  std::copy_n(bands.begin(), output_layer().first_unit, copy.bands.begin());
  return copy;
}

void Net::rescale_unit(std::size_t layer, std::size_t unit, double factor) {
  const std::size_t value = layers_[layer].first_unit + unit;
  scale(get_incoming_weights(layer, unit), factor);
  bands[value] *= factor;
  for (const std::size_t position : list_outgoing_weights(value)) weights[position] /= factor;
}

void Net::randomize(Random& random) {
  for (std::size_t l = 0; l < layers_.size(); ++l) {
    for (std::size_t unit = 0; unit < layers_[l].units; ++unit) {
      const VectorSpan row = get_incoming_weights(l, unit);
      row[0] = 0.0;
      for (double& weight : row.subspan(1)) {
        weight = random.draw_normal() * std::sqrt(2.0 / (row.size() - 1));
      }
    }
  }
}

ReluNetwork Net::to_network() const {
  ReluNetwork network{.input_count = inputs_};
  std::size_t values = inputs_;
  for (std::size_t l = 0; l < layers_.size(); ++l) {
    const Layer& from = layers_[l];
    if (from.units == 0) continue;
    ReluNetwork::Layer layer{values + 1 - from.sources, Matrix(from.units, from.sources - 1)};
    for (std::size_t unit = 0; unit < from.units; ++unit) {
      layer.bias.push_back(get_incoming_weights(l, unit)[0]);
      std::ranges::copy(get_incoming_weights(l, unit).subspan(1), layer.weights.row(unit).begin());
    }
    const VectorView own_bands = VectorView(bands).subspan(from.first_unit, from.units);
    if (max_abs(own_bands) > 0) layer.bands = to_vector(own_bands);
    values += from.units;
    (l < depth() ? network.hidden.emplace_back() : network.output) = std::move(layer);
  }
  return network;
}

double count_weights(std::size_t inputs, const std::vector<std::size_t>& widths,
                     std::size_t outputs, bool skip) {
  double sources = 1.0 + inputs, count = 0.0;
  for (const std::size_t units : widths) {
    count += units * sources;
    sources = (skip ? sources : 1.0) + units;
  }
  return count + outputs * sources;
}

}  // namespace difftree::detail
