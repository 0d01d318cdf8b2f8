#pragma once

// The function that hardening fits, on the standardised inputs and outputs of ScaledRows.

#include <optional>

#include "difftree/model.hpp"
#include "training/data/standardization.hpp"

namespace difftree::detail::hardening {

struct CrispFunction {
  AffineTree tree;
  /// Whether `tree` comes from build_tied_tree, so that its `split_ids` are levels.
  bool tied = false;
  /// Defines its outputs exactly. The leaves hold the same function without the smoothing bands.
  std::optional<HingeForm> hinges;
  double continuity_penalty = 0.0;  ///< Under HardenOptions::continuity_weight.
};

/// (n, m): y minus the function's values.
Matrix compute_residuals(const CrispFunction& function, const ScaledRows& rows);
/// The weighted sum of squared residuals, plus the continuity penalty.
double compute_loss(const CrispFunction& function, const ScaledRows& rows);

/// The complete tree whose level d splits on row d of `planes`, (depth, 1 + q) with the offset
/// first. Rows with a zero normal are skipped. Each cell takes its model from `leaf_source`, a tree
/// on a subset of those splits; the outputs of `hinges`, whose planes must be `planes`, override
/// it.
CrispFunction build_tied_tree(const Matrix& planes, const AffineTree& leaf_source,
                              std::optional<HingeForm> hinges = std::nullopt);
/// The inverse, for a tree whose `split_ids` are levels. A level without a split has a zero normal.
Matrix get_level_planes(const AffineTree& tree, std::size_t depth);

/// The offset of a split with a zero normal. It closes the right side even under soft routing.
inline constexpr double kClosedGateOffset = -100.0;

}  // namespace difftree::detail::hardening
