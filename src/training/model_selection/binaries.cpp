#include <set>
#include <utility>

#include "base/vectors.hpp"
#include "difftree/errors.hpp"
#include "difftree/surrogate.hpp"
#include "models/tree_ensemble.hpp"

namespace difftree {
namespace {

// A smoothed hinge model repeats each hyperplane once per output, with another band.
std::size_t count_distinct_units(const ReluNetwork::Layer& layer) {
  if (layer.bands.empty()) return layer.units();
  std::set<std::pair<double, Vector>> hyperplanes;
  for (std::size_t unit = 0; unit < layer.units(); ++unit) {
    hyperplanes.emplace(layer.bias[unit], detail::to_vector(layer.weights.row(unit)));
  }
  return hyperplanes.size();
}

std::int64_t count_distinct_thresholds(const TreeEnsemble& ensemble) {
  std::set<std::pair<std::int32_t, double>> thresholds;
  for (const AxisAlignedTree& tree : ensemble.trees) {
    for (std::size_t split = 0; split < tree.split_count(); ++split) {
      if (detail::is_categorical_split(tree, split)) continue;
      thresholds.emplace(tree.features[split], tree.thresholds[split]);
    }
  }
  return std::ssize(thresholds);
}

}  // namespace

std::int64_t count_binaries(const Model& model) {
  if (!model.is_crisp()) {
    throw WrongModelKind("only a crisp model has binaries; harden this one first");
  }
  if (const auto* ensemble = std::get_if<TreeEnsemble>(&model.function)) {
    return count_distinct_thresholds(*ensemble);
  }
  if (!model.get_network() || model.get_network_outputs().size() < model.output_count()) {
    // A hardened tree may keep leaves that are empty within its box, and then counts the others.
    return model.report.findings.nonempty_leaf_count.value_or(
        static_cast<std::int64_t>(model.get_tree()->leaf_count()));
  }
  std::size_t count = 0;
  for (const ReluNetwork::Layer& layer : model.get_network()->hidden)
    count += count_distinct_units(layer);
  return static_cast<std::int64_t>(count);
}

}  // namespace difftree
