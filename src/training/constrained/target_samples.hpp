#pragma once

#include "base/monitor.hpp"
#include "training/constrained/network_projection.hpp"

namespace difftree::detail {

/// Samples that are distributed like `rows`, labelled by `net` or by its teacher, and
/// projected onto the equalities.
ScaledRows draw_target_samples(const Net& net, const ScaledRows& rows,
                               const ScaledConstraints& constraints,
                               const ProjectionOptions& options, Random& random, Monitor& monitor);

}  // namespace difftree::detail
