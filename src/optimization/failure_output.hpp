#pragma once

#include "difftree/model.hpp"

namespace difftree::detail {

/// The model with its categories expanded, no report, and `failure_log_odds` as one more output. A
/// tree becomes a HardenedTree without a soft tree.
Model append_failure_output(const Model& model);

}  // namespace difftree::detail
