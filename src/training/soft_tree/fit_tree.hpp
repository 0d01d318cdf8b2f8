#pragma once

#include "base/random.hpp"
#include "training/data/cross_validation.hpp"
#include "training/soft_tree/calibration.hpp"
#include "training/soft_tree/trainer.hpp"

namespace difftree::detail {

/// Moves validation rows to training until each of their classes has two training rows, or all
/// that there are. A class with no training row could never be predicted.
void move_rare_classes_to_training(const Dataset& data, const Model& model, RowSplit& split);

/// A copy of `model`, which comes from start_soft_model, with one trained and calibrated tree.
ValidationGroup fit_tree(const Dataset& data, const Model& model, const SoftTreeOptions& options,
                         const TrainingOptions& training, const RowSplit& split, Random& random,
                         Monitor& monitor, const ProgressHook& progress);

}  // namespace difftree::detail
