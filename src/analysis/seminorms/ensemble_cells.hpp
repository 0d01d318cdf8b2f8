#pragma once

#include "difftree/model.hpp"

namespace difftree::detail {

/// A model with one tree, which equals the tree ensemble of `model` within `box`. Throws
/// InvalidInput, naming the `operation`, if the box has too many cells.
Model merge_ensemble_trees(const Model& model, const Box& box, std::string_view operation);

}  // namespace difftree::detail
