#pragma once

#include "difftree/certify.hpp"

namespace difftree::detail {

/// certify for a model with categorical inputs: the largest constant, along the numeric inputs, of
/// any combination of the levels that `options.bounds` allow.
Certificate certify_over_levels(const Model& model, const CertifyOptions& options);

}  // namespace difftree::detail
