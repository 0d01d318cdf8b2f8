#pragma once

#include "difftree/formulation.hpp"
#include "models/search_space.hpp"

namespace difftree::detail {

/// Like formulate, with `full_space` in place of `options.leaves.bounds` and `options.domain`.
/// `model` has expanded categories and the identity link.
Formulation formulate_on_space(const Model& model, const SearchSpace& full_space,
                               const FormulationOptions& options, const Control& control);

/// The network that computes every output. Throws, naming `operation`, if there is none.
const ReluNetwork& require_complete_network(const Model& model, std::string_view operation);

}  // namespace difftree::detail
