#pragma once

#include <vector>

#include "base/aligned_vector.hpp"
#include "difftree/model.hpp"
#include "kernels/soft_training.hpp"

namespace difftree::detail {

/// The minimum standard deviation of a leaf in training, in standardised units. Single precision
/// and the gradient noise of the last steps leave errors of about this size.
inline constexpr double kMinSpread = 1e-4;

/// The layout of a tree for `model`'s varying inputs, and its classes or `affine_outputs`.
SoftLayout make_soft_layout(const Model& model, int depth, bool tied);

/// A soft tree in the layout of the training kernels.
struct FlatTree {
  SoftLayout layout;
  AlignedFloats values;
  std::vector<float> gammas;  ///< (depth,)

  /// All zero, with every gamma 1.
  explicit FlatTree(const SoftLayout& shape)
      : layout(shape), values(shape.size), gammas(shape.depth, 1.0F) {}

  // Indices into `values`, and into any array of the same layout.
  std::size_t get_split_index(std::size_t level, std::size_t node) const {
    return layout.tied ? level : node;
  }
  std::size_t get_leaf_index(std::size_t k, std::size_t leaf = 0) const {
    return layout.leaf_row + k * layout.leaves + leaf;
  }
  std::size_t get_spread_index(std::size_t k, std::size_t leaf = 0) const {
    return layout.spread_row + k * layout.leaves + leaf;
  }
  /// Of T_kj, j < k.
  std::size_t get_mixing_index(std::size_t k, std::size_t j, std::size_t leaf = 0) const {
    return layout.mixing_row + (k * (k - 1) / 2 + j) * layout.leaves + leaf;
  }
  /// Of the slope along input j that goes with the offset at `offset`.
  std::size_t get_slope_index(std::size_t offset, std::size_t j) const {
    return layout.offsets + j * layout.sloped_rows + offset;
  }
};

/// The flat spreads include the factor exp(log_alpha / 2).
FlatTree flatten(const SoftTree& tree, const Model& model);
/// The result has this `log_alpha`, and Cholesky factors that leave it out.
SoftTree unflatten(const FlatTree& flat, const Model& model, double log_alpha);

}  // namespace difftree::detail
