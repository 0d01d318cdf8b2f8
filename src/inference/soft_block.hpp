#pragma once

// Soft routing of a block of rows. Everything here is in standardised units.

#include "inference/blocks.hpp"

namespace difftree::detail {

/// One soft tree, with the workspace for one thread.
class SoftBlock {
 public:
  /// Evaluates one of the model's soft trees at a time.
  explicit SoftBlock(const Model& model);

  /// Loads and standardises the block's inputs.
  void load(const RowBlockVector* x);
  /// Selects the tree that the following functions evaluate.
  void select(std::size_t member);

  /// The probability of each leaf, (L,), valid until the next call on this object.
  const RowBlockVector* compute_leaf_weights();
  /// Their logarithms, likewise.
  const RowBlockVector* compute_log_leaf_weights();
  /// Each leaf's mean of one output, into (L,) lines.
  void compute_leaf_means(std::size_t output, RowBlockVector* means) const;
  /// Adds the mean of each output to `sums` (m,).
  void add_means(RowBlockVector* sums);

  /// Adds to `gradient` (p,) the derivative of the sum of weight_l * value_l over the leaves,
  /// holding the values fixed. `weighted` (L,) holds those products.
  void add_gate_gradient(const RowBlockVector* weighted, RowBlockVector* gradient);
  /// Adds to `gradient` (p,) `scale` times the sum of factors_l * slope_l for one output.
  void add_slopes(std::size_t output, const RowBlockVector* factors, double scale,
                  RowBlockVector* gradient);

 private:
  StridedWeights get_leaf_slopes(std::size_t output) const;

  const Model& model_;
  const SoftEnsemble& ensemble_;
  const InferenceKernels& kernels_ = kernels<InferenceKernels>();
  const SoftTree* tree_ = nullptr;
  Vector gammas_;  // (members, depth)
  const double* gammas_of_tree_ = nullptr;
  RowBlockVectors z_;
  RowBlockVectors preactivations_;  // Per split.
  RowBlockVectors adjoints_;        // Per split.
  RowBlockVectors nodes_;           // Per split, then per leaf.
  RowBlockVectors slopes_;          // Per input.
};

}  // namespace difftree::detail
