#pragma once

// A tree with hundreds of parameters overfits a few thousand rows even without noise. It overfits
// far less on many synthetic samples that a smooth teacher has labelled.

#include <optional>

#include "training/oblique_tree/tree_fit_context.hpp"

namespace difftree::detail::crisp {

struct DistilledRows {
  ScaledRows rows;       ///< Synthetic samples, followed by the real rows.
  double teacher_error;  ///< See RbfRegressor::error.
};

/// The number of synthetic samples for a tree of `leaf_count` leaves; 0 if the real rows suffice.
std::size_t count_distillation_samples(const TreeFitContext& real, std::size_t leaf_count);

/// The rows for a tree of `leaf_count` leaves. Returns nothing if the real rows suffice, or if the
/// teacher is no more accurate than `pilot`.
std::optional<DistilledRows> distill_rows(TreeFitContext& real, Node pilot, std::size_t leaf_count);

}  // namespace difftree::detail::crisp
