#pragma once

// The components of a model that the exports read.

#include "difftree/model.hpp"

namespace difftree::detail {

/// Throws WrongModelKind for a soft model, whose prediction is not piecewise affine.
void require_crisp(const Model& model);

/// The network that computes every output of the model, or null.
const ReluNetwork* find_complete_network(const Model& model);

/// Whether some output has quadratic bands, so that the model is not piecewise affine.
bool has_bands(const Model& model);

/// Whether the model is a network or a hinge model, with no tree.
bool is_network_only(const Model& model);

}  // namespace difftree::detail
