#pragma once

// Checking and resolving the options of hardening.

#include "difftree/harden.hpp"

namespace difftree::detail::hardening {

/// Checks every option against a model's columns and `affine_outputs`, and returns the outputs that
/// are to be continuous, ascending.
std::vector<std::int64_t> check_hardening_options(const HardenOptions& options, const Model& model,
                                                  bool tied);

/// `options.training`, or else the model's settings, with the model's shape and a seed. Without a
/// `random_state` that is the seed of the model's fit, so that the same rows are held out.
SoftTreeOptions resolve_training_options(const HardenOptions& options, const Model& model);

}  // namespace difftree::detail::hardening
