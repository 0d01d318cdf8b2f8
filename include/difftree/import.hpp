#pragma once

// Importers of plain arrays and specs. The columns are named x0, x1, ... and y0, y1, ...

#include <cstdint>
#include <string_view>
#include <vector>

#include "difftree/model.hpp"

namespace difftree {

/// A ReLU network. weights[k] is (fan_in, fan_out) and biases[k] is (fan_out,); the last layer is
/// linear. The model has no box, so searching and exporting it need bounds.
Model from_weights(const std::vector<Matrix>& weights, const std::vector<Vector>& biases);

/// The tree of a jax-ldt version 1 spec, given as JSON text. A spec that `to_spec` wrote keeps its
/// box, leaf ids and covariances; the leaves of any other are numbered in the order of its nodes.
Model from_spec(std::string_view text);

/// The id of the leaf with the largest entry of z, which has one per leaf in the order of the
/// nodes.
std::int64_t leaf_from_binaries(std::string_view spec, VectorView z);

}  // namespace difftree
