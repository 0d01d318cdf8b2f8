#include "io/model_file/function_record.hpp"

#include <utility>

#include "base/text.hpp"

namespace difftree::detail {

FunctionRecord make_function_record(const Model& model) {
  FunctionRecord record{.network_outputs = model.get_network_outputs()};
  if (!model.get_soft_trees().empty()) record.soft = model.get_soft_ensemble();
  if (const AffineTree* tree = model.get_tree()) {
    record.tree = *tree;
    record.continuity = model.get_continuity();
  }
  if (const ReluNetwork* network = model.get_network()) record.network = *network;
  if (const auto* ensemble = std::get_if<TreeEnsemble>(&model.function)) {
    record.tree_ensemble = *ensemble;
  }
  return record;
}

ModelFunction make_model_function(FunctionRecord record) {
  const bool has_soft_trees = !record.soft.trees.empty();
  require(has_soft_trees || record.soft.disagreement_scale == 1,
          "disagreement_scale must be 1 without soft_trees, not {}",
          record.soft.disagreement_scale);
  require(has_soft_trees || record.soft.noise_scales.empty(),
          "noise_scales must be empty without soft_trees");
  const std::size_t output_count = record.network ? record.network->output_count() : 0;
  require(record.network_outputs.size() == output_count, "network_outputs has {} entries, not {}",
          record.network_outputs.size(), output_count);
  require(!record.network || has_soft_trees == record.tree.has_value(),
          "the model's parts do not match its kind: a network needs both of soft_trees and tree, "
          "or neither");
  if (record.tree_ensemble) {
    require(!has_soft_trees && !record.tree && !record.network,
            "the model's parts do not match its kind: tree_ensemble excludes the other functions");
    return std::move(*record.tree_ensemble);
  }
  if (!record.tree) {
    if (record.network) return std::move(*record.network);
    return std::move(record.soft);
  }
  CrispTree crisp{std::move(*record.tree), std::move(record.continuity)};
  if (!has_soft_trees) return crisp;
  HardenedTree hardened{std::move(record.soft), std::move(crisp)};
  if (record.network) {
    hardened.hinges = PartialNetwork{std::move(*record.network), std::move(record.network_outputs)};
  }
  return hardened;
}

}  // namespace difftree::detail
