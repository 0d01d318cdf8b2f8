#pragma once

// Fits for relative error: a network for the logarithm, then a piecewise-linear exponential.

#include <functional>
#include <memory>
#include <optional>

#include "difftree/dataset.hpp"
#include "difftree/model.hpp"
#include "training/data/metrics.hpp"
#include "training/distillation/smooth_regressor.hpp"
#include "training/log_outputs/log_transform.hpp"

namespace difftree::detail {

struct ValidatedModel {
  Model model;
  ValidationErrors validation;
  /// The regressor, in the units of ScaledRows, from which the model was distilled, or null.
  std::shared_ptr<const SmoothRegressor> teacher;
};

/// Returns a model whose function is a ReluNetwork of at most `unit_count` hidden units.
using NetworkFitter = std::function<ValidatedModel(const Dataset& data, std::size_t unit_count)>;

/// A network of at most `max_unit_count` hidden units in which the outputs that span decades have a
/// small relative error. Returns nothing if there is no such output, or if there are too few units.
std::optional<Model> fit_log_outputs(const Dataset& data, std::size_t max_unit_count,
                                     const NetworkFitter& fit_network);
/// The same for a subset of choose_log_transforms(data). Removes the transforms for which there are
/// too few units before it calls `fit_network`.
std::optional<Model> fit_log_outputs(const Dataset& data, std::vector<LogTransform>& transforms,
                                     std::size_t max_unit_count, const NetworkFitter& fit_network);

/// The predictions at the rows of `log_data` of the model that fit_log_outputs would assemble from
/// `fit`, a network for the logarithms, within `max_unit_count` hidden units.
Matrix predict_log_outputs(const ValidatedModel& fit, const Dataset& log_data,
                           const std::vector<LogTransform>& transforms, std::size_t max_unit_count);

}  // namespace difftree::detail
