#pragma once

// Crisp evaluation of a block of rows, in the user's units.

#include <array>
#include <optional>
#include <span>

#include "inference/blocks.hpp"

namespace difftree::detail {

/// The leaf index of each row of a block.
using LeafIndexBlock = std::array<std::size_t, kBlockRows>;

/// A model's crisp trees: its own, or else its soft trees converted. Threads may share it.
class CrispTrees {
 public:
  /// Empty unless `enabled`. If `rows` is at least the leaf count, it detects axis-aligned splits
  /// and constant leaves, whose fast paths give identical results.
  CrispTrees(const Model& model, bool enabled, std::size_t rows = 0);
  CrispTrees(const CrispTrees&) = delete;
  CrispTrees& operator=(const CrispTrees&) = delete;

  std::span<const AffineTree> all() const { return trees_; }
  /// `route` for every row of a block.
  void route(std::size_t member, const RowBlockVector* x, LeafIndexBlock& leaves) const;
  /// `leaf_value` for every row of a block.
  void evaluate_leaves(std::size_t member, const LeafIndexBlock& leaves, std::size_t output,
                       const RowBlockVector* x, RowBlockVector& out) const;

 private:
  const InferenceKernels& kernels_ = kernels<InferenceKernels>();
  std::vector<AffineTree> converted_;
  std::span<const AffineTree> trees_;
  std::vector<AxisSplit> axes_;  // Empty unless the model's own tree is known to be axis-aligned.
  bool constant_leaves_ = false;
};

/// A network, with the workspace for one thread.
class NetworkBlock {
 public:
  explicit NetworkBlock(const ReluNetwork& network);

  /// The outputs, valid until the next call.
  const RowBlockVector* evaluate(const RowBlockVector* x);
  /// One output's gradient (p,) at the rows last evaluated, valid until the next call.
  const RowBlockVector* compute_gradient(std::size_t output);

 private:
  const ReluNetwork& network_;
  const InferenceKernels& kernels_ = kernels<InferenceKernels>();
  RowBlockVectors values_;  // The inputs, then the hidden units.
  RowBlockVectors preactivations_;
  RowBlockVectors outputs_;
  RowBlockVectors adjoints_;
};

/// The crisp function of a regressor, one member at a time, with the workspace for one thread.
/// Only a forest has several members.
class CrispBlock {
 public:
  CrispBlock(const Model& model, const CrispTrees& trees);

  std::size_t members() const { return leaves_.size(); }
  /// Writes a member's outputs to `means` (m,). Those from a tree equal `leaf_value` exactly.
  void evaluate(std::size_t member, const RowBlockVector* x, RowBlockVector* means);
  /// The leaf indices of the rows that this member last evaluated.
  const LeafIndexBlock& leaves(std::size_t member) const { return leaves_[member]; }
  /// Adds `factor` times one output's gradient at those rows to `compute_gradient` (p,).
  void add_gradient(std::size_t member, std::size_t output, const RowBlockVector& factor,
                    RowBlockVector* gradient);

 private:
  /// The network's index for a model output, or nothing if the tree computes that output.
  std::optional<std::size_t> find_network_output(std::size_t output) const;

  const Model& model_;
  const CrispTrees& trees_;
  std::vector<std::int64_t> network_outputs_;
  std::vector<LeafIndexBlock> leaves_;
  std::optional<NetworkBlock> network_;
};

}  // namespace difftree::detail
