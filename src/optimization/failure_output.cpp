#include "optimization/failure_output.hpp"

#include <algorithm>
#include <utility>

#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/features.hpp"

namespace difftree::detail {
namespace {

// The layer, for a network that has `shift` other units between the p inputs and the units that the
// layer reads. The result reads the first `source_count` values.
ReluNetwork::Layer shift_layer_sources(ReluNetwork::Layer layer, std::size_t p, std::size_t shift,
                                       std::size_t source_count) {
  Matrix weights(layer.units(), source_count);
  for (std::size_t unit = 0; unit < layer.units(); ++unit) {
    for (std::size_t j = 0; j < layer.weights.cols(); ++j) {
      const std::size_t source = layer.first_source + j;
      weights(unit, source < p ? source : source + shift) = layer.weights(unit, j);
    }
  }
  layer.weights = std::move(weights);
  layer.first_source = 0;
  return layer;
}

// The outputs of `first`, then the one output of `second`.
ReluNetwork concatenate_networks(ReluNetwork first, const ReluNetwork& second) {
  const std::size_t p = first.input_count, shift = first.hidden_units();
  for (const ReluNetwork::Layer& layer : second.hidden) {
    first.hidden.push_back(shift_layer_sources(layer, p, shift, p + first.hidden_units()));
  }
  const std::size_t value_count = p + first.hidden_units();
  const ReluNetwork::Layer last = shift_layer_sources(second.output, p, shift, value_count);
  first.output = shift_layer_sources(std::move(first.output), p, 0, value_count);
  first.output.weights.append_row(last.weights.row(0));
  first.output.bias.push_back(last.bias[0]);
  return first;
}

CrispTree append_zero_output(CrispTree crisp) {
  AffineTree& tree = crisp.tree;
  const std::size_t m = tree.output_count();
  Matrix slopes(tree.leaf_count() * (m + 1), tree.input_count());
  Matrix intercepts(tree.leaf_count(), m + 1);
  for (std::size_t leaf = 0; leaf < tree.leaf_count(); ++leaf) {
    std::ranges::copy(tree.intercepts.row(leaf), intercepts.row(leaf).begin());
    for (std::size_t k = 0; k < m; ++k) {
      std::ranges::copy(tree.slopes.row(leaf * m + k), slopes.row(leaf * (m + 1) + k).begin());
    }
  }
  tree.slopes = std::move(slopes);
  tree.intercepts = std::move(intercepts);
  tree.covariances = {};
  if (!crisp.continuity.by_construction.empty()) crisp.continuity.by_construction.push_back(true);
  return crisp;
}

}  // namespace

Model append_failure_output(const Model& model) {
  const ReluNetwork& failure = *model.failure_log_odds;
  const auto output = static_cast<std::int64_t>(model.output_count());
  const auto extend_tree = [&](const CrispTree& crisp, std::optional<PartialNetwork> hinges) {
    PartialNetwork extended{hinges ? concatenate_networks(hinges->network, failure) : failure,
                            hinges ? hinges->outputs : std::vector<std::int64_t>()};
    extended.outputs.push_back(output);
    return ModelFunction(HardenedTree{{}, append_zero_output(crisp), std::move(extended)});
  };
  const auto reject_kind = [&]() -> ModelFunction {
    throw WrongModelKind(
        format_string("a failure model is not supported for a {}", kind_name(model.kind)));
  };
  Model result{model.kind, expand_categories(model.inputs), model.outputs};
  result.function = std::visit(
      Overloaded{[&](const ReluNetwork& network) {
                   return ModelFunction(concatenate_networks(network, failure));
                 },
                 [&](const CrispTree& crisp) { return extend_tree(crisp, std::nullopt); },
                 [&](const HardenedTree& tree) { return extend_tree(tree.crisp, tree.hinges); },
                 [&](const SoftEnsemble&) { return reject_kind(); },
                 [&](const TreeEnsemble&) { return reject_kind(); }},
      model.function);
  std::string name = "failure_log_odds";
  while (find_name(model.outputs.names, name) || find_name(model.inputs.names, name)) name += '_';
  result.outputs.names.push_back(std::move(name));
  result.outputs.vector_target = false;
  result.outputs.scaling.mean.push_back(0.0);
  result.outputs.scaling.scale.push_back(1.0);
  return result;
}

}  // namespace difftree::detail
