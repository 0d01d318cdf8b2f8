#pragma once

#include "training/soft_tree/flat_tree.hpp"
#include "training/soft_tree/training_options.hpp"

namespace difftree::detail {

/// The gradient of the negative log-density of the priors in TrainingOptions.
class Priors {
 public:
  /// The priors have weight 1 / row_count, to match a loss that is a mean over rows.
  Priors(const SoftLayout& layout, double row_count, const TrainingOptions& options);

  /// Recomputes the gradient at `tree`.
  void update(const FlatTree& tree, double progress);
  /// Adds the most recently computed gradient.
  void add_to(AlignedFloats& gradient) const;

 private:
  void compute_split_gradient(const FlatTree& tree, float weight);
  void compute_gaussian_gradient(const FlatTree& tree, std::size_t output);
  /// For the L values from index `first`, of a prior that ties each node's mean to its parent's.
  void compute_hierarchical_gradient(const FlatTree& tree, std::size_t first, float precision);

  const TrainingOptions& options_;
  float weight_;
  double split_weight_;
  std::vector<float> nodes_;
  AlignedFloats gradient_;
};

}  // namespace difftree::detail
