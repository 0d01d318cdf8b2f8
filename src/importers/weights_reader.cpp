#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "difftree/import.hpp"
#include "models/conversions.hpp"

namespace difftree {

Model from_weights(const std::vector<Matrix>& weights, const std::vector<Vector>& biases) {
  using detail::format_string;
  using detail::require;
  require(!weights.empty(), "weights must contain at least one layer");
  require(weights.size() == biases.size(), "weights has {} layers, but biases has {}",
          weights.size(), biases.size());
  ReluNetwork network;
  network.input_count = weights[0].rows();
  std::size_t first_source = 0, fan_in = network.input_count;
  for (std::size_t k = 0; k < weights.size(); ++k) {
    const Matrix& layer = weights[k];
    require(!layer.empty(), "weights[{}] is empty", k);
    require(layer.rows() == fan_in,
            "weights[{}] has shape ({}, {}), but the previous layer has {} units; each matrix "
            "is (fan_in, fan_out)",
            k, layer.rows(), layer.cols(), fan_in);
    require(biases[k].size() == layer.cols(),
            "biases[{0}] has {1} entries, but weights[{0}] has {2} columns; each matrix is "
            "(fan_in, fan_out)",
            k, biases[k].size(), layer.cols());
    detail::require_finite(format_string("weights[{}]", k), layer);
    detail::require_finite(format_string("biases[{}]", k), MatrixView::one_row(biases[k]));
    network.hidden.push_back({first_source, MatrixView(layer).transposed().copy(), biases[k], {}});
    first_source += fan_in;
    fan_in = layer.cols();
  }
  network.output = std::move(network.hidden.back());
  network.hidden.pop_back();
  Model model = detail::make_imported_model(std::move(network));
  check_model(model);
  return model;
}

}  // namespace difftree
