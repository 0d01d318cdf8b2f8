#pragma once

#include <cstdint>
#include <functional>

#include "base/random.hpp"
#include "difftree/fit_soft.hpp"
#include "training/soft_tree/flat_tree.hpp"
#include "training/soft_tree/packed_rows.hpp"
#include "training/soft_tree/training_options.hpp"

namespace difftree::detail {

/// Receives the completed fraction of the work about every millisecond. It may throw to cancel.
using ProgressHook = std::function<void(double fraction)>;

struct Schedule {
  std::int64_t epochs = 0;
  std::int64_t warmup_epochs = 0;  ///< The initial epochs, with frozen covariances.
  std::function<double(std::int64_t epoch)> gamma;
  TrainingOptions training;
  /// The tree is already trained, so the loss has its final weights from the first step.
  bool warm_start = false;
};

/// Whether a fit of `model` matches the derivatives in `data`.
bool uses_jacobian_loss(const Dataset& data, const Model& model, const SoftTreeOptions& options);

/// Trains `tree` by mini-batch Adam. `model` gives the affine outputs.
void train(FlatTree& tree, const PackedRows& rows, const Model& model,
           const SoftTreeOptions& options, const Schedule& schedule, Random& random,
           const ProgressHook& progress);

}  // namespace difftree::detail
