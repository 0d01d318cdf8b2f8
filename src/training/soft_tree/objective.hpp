#pragma once

#include <cstdint>
#include <span>

#include "solvers/adam.hpp"
#include "training/soft_tree/flat_tree.hpp"
#include "training/soft_tree/packed_rows.hpp"

namespace difftree::detail {

/// The loss of SoftBatch on some rows, with the memory that its kernels need.
class Objective {
 public:
  /// `rows` must outlive it.
  Objective(const SoftLayout& layout, const PackedRows& rows);

  std::vector<float> error_weights;     ///< (m,), zero at first.
  std::vector<float> slope_weights;     ///< (m,), zero at first; used if the rows have derivatives.
  std::vector<float> slope_precisions;  ///< Likewise.
  bool correlated = true;
  float beta = 1;

  /// The gradient of the rows' losses in these blocks, each times its weight and `row_weight`.
  AlignedFloats& compute_gradient(const FlatTree& tree, std::span<const std::uint32_t> blocks,
                                  double row_weight);
  /// The squared errors of the mixture's mean, summed as in the latest gradient.
  double squared_error(std::size_t output) const { return squared_errors_[output]; }
  /// Likewise those of the leaves, each weighted by the posterior probability that it made the row.
  double leaf_squared_error(std::size_t output) const {
    return squared_errors_[error_weights.size() + output];
  }
  /// Both kinds, as in SoftTrainingKernels::gradient.
  std::span<const float> get_squared_errors() const { return squared_errors_; }

 private:
  const SoftTrainingKernels& kernels_ = kernels<SoftTrainingKernels>();
  const PackedRows& rows_;
  AlignedFloats workspace_;
  AlignedFloats gradient_;
  std::vector<float> squared_errors_;
};

/// Adam with the gradient clipped to norm 1, on an array whose size is a multiple of kMaxLanes.
class ClippedAdam {
 public:
  explicit ClippedAdam(std::size_t size)
      : rates(size), first_moments_(size), second_moments_(size) {}

  AlignedFloats rates;  ///< Multiplies each parameter's step. 0, as at first, freezes it.

  void step(double learning_rate, const AlignedFloats& gradient, AlignedFloats& parameters);

 private:
  const SoftTrainingKernels& kernels_ = kernels<SoftTrainingKernels>();
  AlignedFloats first_moments_;
  AlignedFloats second_moments_;
  AdamSchedule schedule_;
};

}  // namespace difftree::detail
