#pragma once

// Maximum-likelihood calibration of soft trees and forests on validation rows.

#include <span>
#include <vector>

#include "base/monitor.hpp"
#include "difftree/fit_soft.hpp"

namespace difftree::detail {

/// A model of one or more soft trees, and rows that none of its trees was trained on.
struct ValidationGroup {
  Model model;
  std::vector<std::size_t> rows;
};

/// The sample weights of `rows`, scaled so that they sum to the effective number of rows.
Vector compute_row_weights(const Dataset& data, std::span<const std::size_t> rows);

/// Rescales the leaf covariances, or the logits, of the group's only tree.
void calibrate_tree(ValidationGroup& group, const Dataset& data, const SoftTreeOptions& options,
                    Monitor& monitor);

/// Sets a regressor's `disagreement_scale` and `noise_scales`, or rescales a classifier's logits.
/// The groups' models partition the trees of `model`.
///
/// The variance of a mixture includes the disagreement between its leaves. Where leaves overlap
/// only to interpolate a smooth mean, that disagreement is not an error of the mean.
void calibrate_mixture(Model& model, std::span<const ValidationGroup> groups, const Dataset& data,
                       const SoftTreeOptions& options, Monitor& monitor);

}  // namespace difftree::detail
