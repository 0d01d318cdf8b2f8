#pragma once

// The last step of a fit: where the model is supported, and how wide its intervals are.

#include "base/monitor.hpp"
#include "difftree/dataset.hpp"
#include "difftree/model.hpp"
#include "training/data/metrics.hpp"

namespace difftree::detail {

/// For a crisp regressor that was fitted to `data`. Unless its domain is the whole box and its
/// extremes there are plausible, replaces the regions by those in which its expected error is no
/// larger than at the training rows. If it has a held-out report, sets the report's `error_scale`.
/// `validation` holds the errors that the report summarises, which are then divided by that scale;
/// it is empty for a hardened tree, whose leaves determine the intervals at typical rows.
void estimate_uncertainty(Model& model, const Dataset& data, const ValidationErrors& validation,
                          Monitor& monitor);

}  // namespace difftree::detail
