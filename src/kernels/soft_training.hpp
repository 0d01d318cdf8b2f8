#pragma once

// The loss and gradient of a soft tree, in single precision with rows across the vector lanes.

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.hpp"

namespace difftree::detail {

/// Rows are stored in blocks of this many, one column after another.
inline constexpr std::size_t kRowsInBlock = kMaxLanes;

/// Where a tree's parameters lie in one flat array, for L leaves, q inputs and m outputs.
///
/// The array begins with `offsets` numbers, in this order and with padding between the parts:
/// - the splits' offsets, breadth first, or one per level if tied;
/// - from `leaf_row`, (m, L): the leaves' means, or their logits for m classes;
/// - from `spread_row`, (m, L): log s_k, the spread of output k given the outputs before it;
/// - from `mixing_row`, (m (m - 1) / 2, L): the strict lower triangle of T, row by row. A leaf's
///   residual r is whitened as (r_k + sum_{j < k} T_kj r_j) / s_k.
/// Then comes a (q, sloped_rows) matrix, whose column i holds the slopes that go with offset i.
struct SoftLayout {
  std::size_t depth = 0;
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  bool tied = false;
  bool affine = false;
  bool categorical = false;

  std::size_t leaves = 0;
  std::size_t splits = 0;
  std::size_t leaf_row = 0;
  std::size_t spread_row = 0;
  std::size_t mixing_row = 0;
  std::size_t offsets = 0;      ///< A multiple of kMaxLanes.
  std::size_t sloped_rows = 0;  ///< Likewise.
  std::size_t size = 0;         ///< Of the whole array, which ends in kMaxLanes unused numbers.
};

/// Some rows, and the loss to take on them. A row's loss is
///     -log(sum_l probability_l * density_l^beta) / beta, the negative log-likelihood if beta is 1
///     + sum_k error_weights[k] / 2 * (mixture mean_k - y_k)^2
///     + sum_k slope_weights[k] * log(1 + slope_precisions[k] * |mean_k's gradient - dydx_k|^2).
struct SoftBatch {
  /// Blocks of (columns, kRowsInBlock), aligned to 64 bytes. The columns are the q inputs, the
  /// weight, the m outputs or one class index, and with `slope_weights` the m q derivatives.
  const float* blocks = nullptr;
  std::size_t columns = 0;
  const std::uint32_t* block_indices = nullptr;
  std::size_t block_count = 0;

  float row_weight = 1;                     ///< Multiplies the weight column.
  const float* gammas = nullptr;            ///< (depth,)
  const float* error_weights = nullptr;     ///< (m,); regression only.
  const float* slope_weights = nullptr;     ///< (m,), or null for no such term. Affine leaves only.
  const float* slope_precisions = nullptr;  ///< (m,)
  float beta = 1;                           ///< In (0, 1]; regression only.
  bool correlated = true;                   ///< False takes T as zero and gives it no gradient.
};

struct AdamStep {
  float learning_rate = 0;  ///< With the correction for the moments' start at zero.
  float first_decay = 0;
  float second_decay = 0;
};

/// exp has a relative error below 4e-6, and gates saturate at 2^-60. A leaf's probability counts as
/// at least 1e-25, and densities are taken relative to the row's largest, so that no likelihood
/// underflows however deep the tree or far the row. Every array is aligned to 64 bytes.
struct SoftTrainingKernels {
  /// In floats. The workspace must be zero before its first use, and serves one layout.
  std::size_t (*workspace_size)(const SoftLayout& layout, bool with_slopes);
  /// Writes the gradient of the weighted sum of the rows' losses, and for a regressor (2, m)
  /// weighted sums of squared errors: the mixture's mean's, then the leaves' by their posteriors.
  /// For a classifier the first sums (1 - the label's probability)^2, and the others are 0.
  void (*gradient)(const SoftLayout& layout, const float* parameters, const SoftBatch& batch,
                   float* workspace, float* gradient, float* squared_errors);
  /// Clips the gradient to norm 1 and takes one step. `rates` multiplies each parameter's step; one
  /// with rate 0 is left out of the norm. `size` is a multiple of kMaxLanes.
  void (*apply_adam_step)(const AdamStep& step, std::size_t size, const float* gradient,
                          const float* rates, float* first_moments, float* second_moments,
                          float* parameters);

  template <Target>
  static const SoftTrainingKernels& on();
};

}  // namespace difftree::detail
