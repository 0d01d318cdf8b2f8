#pragma once

// The squared error of an oblique tree under gates of compact support, with rows across the lanes.

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.hpp"

namespace difftree::detail {

/// Rows in single precision, one column after another: the weight, q inputs, m outputs and, where
/// `jacobian_weight` > 0, m * q derivatives. Columns are padded to kMaxLanes with rows of weight 0.
struct CrispColumns {
  const float* values = nullptr;
  std::size_t stride = 0;
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  std::size_t slopes = 0;                ///< f: q, or 0 if no output is affine.
  const std::uint8_t* affine = nullptr;  ///< (m,)
  float jacobian_weight = 0.0F;
};

/// The rows that reach a node, in blocks of CrispKernels::lanes.
struct NodeRowSet {
  std::uint32_t* blocks = nullptr;  ///< The first row of each block.
  std::size_t count = 0;
  float* weights = nullptr;  ///< By row: weight times path probability. Valid in the listed blocks.
};

/// A plane is (1 + q,): an offset, then a normal. A leaf model is (m, 1 + f): for each output its
/// value at a centre (f,), then its slopes. All arrays by row are as long as a column.
struct CrispKernels {
  std::size_t lanes;
  /// The plane's value at each of the first `rows` rows, rounded up to a block.
  void (*project)(const CrispColumns& data, const float* plane, std::size_t rows, float* values);
  /// With t the plane's value clamped to [-1, 1], a row goes right with probability 1/2 + 3t/4 -
  /// t^3/4. Fills `left` and `right`, and `gate_values` with t.
  void (*route_rows)(const CrispColumns& data, const float* plane, const NodeRowSet& in,
                     NodeRowSet& left, NodeRowSet& right, float* gate_values);
  /// Combines the two sides' losses, by row, into the node's `loss`, and overwrites `gradient` with
  /// the total's derivative in the plane. `gate_values` and `scratch_blocks` are overwritten.
  void (*backpropagate_split)(const CrispColumns& data, const NodeRowSet& in, float* gate_values,
                              const float* left_loss, const float* right_loss, float* loss,
                              std::uint32_t* scratch_blocks, double* gradient);
  /// In floats, for compute_moments.
  std::size_t (*compute_scratch_size)(const CrispColumns& data);
  /// Weighted sums for fitting a correction to `model`, (1 + f + m, 2 + f). With z = [1, x -
  /// centre] and residuals r, the first 1 + f rows hold the lower triangle of z z^T, and the others
  /// r z, then r^2; the derivatives' residuals are added to both. Entry (0, 1) sums the squared
  /// weights. `scratch` is aligned to 64 bytes.
  void (*compute_moments)(const CrispColumns& data, const NodeRowSet& in, const float* center,
                          const float* model, float* scratch, double* sums);
  /// Each row's unweighted squared error, under a model whose centre is the origin.
  void (*compute_row_losses)(const CrispColumns& data, const NodeRowSet& in, const float* model,
                             float* loss);

  template <Target>
  static const CrispKernels& on();
};

}  // namespace difftree::detail
