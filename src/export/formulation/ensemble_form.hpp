#pragma once

#include <optional>

#include "base/monitor.hpp"
#include "export/formulation/builder.hpp"
#include "models/search_space.hpp"

namespace difftree::detail {

/// Adds Form::tree for an ensemble: one binary for each distinct threshold, shared by the trees,
/// and one continuous variable for each reachable leaf. `space` has no regions, and `margin` is as
/// in FormulationOptions.
void add_tree_ensemble(const Model& model, const SearchSpace& space, std::optional<double> margin,
                       FormulationBuilder& builder, Monitor& monitor);

}  // namespace difftree::detail
