#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "difftree/model.hpp"

namespace difftree::detail {

/// A ModelFunction as the model file stores it: every component has a key, which is empty or null
/// where the alternative has no such component.
struct FunctionRecord {
  SoftEnsemble soft;
  std::optional<AffineTree> tree;
  Continuity continuity;
  std::optional<ReluNetwork> network;
  std::vector<std::int64_t> network_outputs;
  std::optional<TreeEnsemble> tree_ensemble;
};

FunctionRecord make_function_record(const Model& model);

/// Throws InvalidInput unless the components of `record` form one alternative.
ModelFunction make_model_function(FunctionRecord record);

}  // namespace difftree::detail
