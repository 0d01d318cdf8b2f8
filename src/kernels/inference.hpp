#pragma once

// Kernels for evaluating fitted models. They work on blocks of rows, with the rows across the
// vector lanes, so every row goes through the same operations wherever it lies in a block.

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.hpp"

namespace difftree::detail {

inline constexpr std::size_t kBlockRows = kMaxLanes;

/// One quantity, for every row of a block.
struct alignas(64) RowBlockVector {
  double at[kBlockRows];
};

/// A matrix (units, sources) in any layout. Strides count elements.
struct StridedWeights {
  const double* data;
  std::size_t units;
  std::size_t unit_stride;
  std::size_t sources;
  std::size_t source_stride;
};

/// The only entry of a split's normal that is not zero.
struct AxisSplit {
  std::size_t input;
  double weight;
};

/// The splits of an AffineTree.
struct SplitsView {
  const double* normals;
  const double* thresholds;
  const std::int32_t* left;
  const std::int32_t* right;
  std::size_t inputs;
  std::int32_t root;
  const AxisSplit* axes;  ///< Null, or one per split, to be read in place of `normals`.
};

/// A mixture of normal distributions on the line. Past `count`, the arrays are padded to a multiple
/// of kMaxLanes with zeros.
struct NormalMixtureView {
  const double* weights;
  const double* means;
  const double* inverse_stds;
  std::size_t count;
};

/// The mass of one tail, and its first two derivatives in the direction in which it grows.
struct TailMass {
  double mass;
  double slope;
  double curvature;
};

struct InferenceKernels {
  /// Transposes 1 to kBlockRows rows into `cols` vectors, padded with the last row. Returns whether
  /// every number is finite.
  bool (*load_rows)(const double* X, std::size_t rows, std::size_t cols, std::ptrdiff_t row_stride,
                    std::ptrdiff_t col_stride, RowBlockVector* out);
  /// (x - mean) / scale, kept within +-1e100 so that no later sum or square overflows.
  void (*standardize)(const RowBlockVector* x, const double* mean, const double* scale,
                      std::size_t count, RowBlockVector* z);
  /// out[u] = bias[u * bias_stride] + sum over s of weights(u, s) in[s]. A null `bias` is zero.
  void (*apply_affine)(const StridedWeights& weights, const double* bias, std::size_t bias_stride,
                       const RowBlockVector* in, RowBlockVector* out);
  /// out[u] += sum over s of weights(u, s) in[s]
  void (*add_linear)(const StridedWeights& weights, const RowBlockVector* in, RowBlockVector* out);
  /// sum += sum over i of a[i] b[i]
  void (*add_products)(const RowBlockVector* a, const RowBlockVector* b, std::size_t count,
                       RowBlockVector& sum);
  /// smooth_hinge of each vector; `bands` may be null.
  void (*apply_hinge)(const RowBlockVector* preactivations, const double* bands, std::size_t count,
                      RowBlockVector* out);
  /// Multiplies each vector of `values` by smooth_hinge_slope.
  void (*scale_by_hinge_slope)(const RowBlockVector* preactivations, const double* bands,
                               std::size_t count, RowBlockVector* values);

  /// Row r of the block times row row_indices[r] of `matrix`, rounded exactly as `dot` rounds it.
  void (*dot_selected_rows)(const double* matrix, std::size_t cols, const std::size_t* row_indices,
                            const RowBlockVector* x, RowBlockVector& out);
  /// The leaf index of each row, exactly as `route` in models/affine_tree.hpp computes it.
  void (*route)(const SplitsView& splits, const RowBlockVector* x, std::size_t* leaves);

  /// From the pre-activations W x + b of a complete tree's splits, in breadth-first order, the
  /// probability of each node: 2^(depth + 1) - 1 vectors. Those below 1e-150 become 0.
  void (*compute_path_probabilities)(const RowBlockVector* preactivations, const double* gammas,
                                     int depth, RowBlockVector* out);
  /// Their logarithms, which never underflow.
  void (*compute_log_path_probabilities)(const RowBlockVector* preactivations, const double* gammas,
                                         int depth, RowBlockVector* out);
  /// `sums` has one entry per node; a leaf's holds its probability times some value. Accumulates
  /// these towards the root, and writes the derivative of their total with respect to each split's
  /// pre-activation.
  void (*backpropagate_gates)(const RowBlockVector* preactivations, const double* gammas, int depth,
                              RowBlockVector* sums, RowBlockVector* adjoints);
  /// Writes exp(logs[i]) divided by their sum, and the logarithm of that sum. `probabilities` may
  /// alias `logs`.
  void (*softmax)(const RowBlockVector* logs, std::size_t count, RowBlockVector* probabilities,
                  RowBlockVector& log_sum);
  /// -sum of p log p, in nats.
  void (*compute_entropy)(const RowBlockVector* probabilities, std::size_t count,
                          RowBlockVector& out);

  /// P(Y <= y) if `side` is 1, and P(Y >= y) if it is -1, to a relative error of about 1e-13.
  TailMass (*compute_tail_mass)(const NormalMixtureView& mixture, double y, double side);

  template <Target>
  static const InferenceKernels& on();
};

}  // namespace difftree::detail
