#pragma once

// Imposes constraints on the smoother's values at the knots.

#include <vector>

#include "base/monitor.hpp"
#include "difftree/fit_smoother.hpp"
#include "training/constrained/scaled_constraints.hpp"
#include "training/smoother/knot_system.hpp"

namespace difftree::detail {

/// `values` (m, knots), standardised, minimise the squared error of `system`, of which only the
/// matrix is read, plus the penalty times `weights` (m,). They become the minimiser under the
/// constraints, whose box the knots span. Under Penalty::tv they change as little as possible at
/// the rows instead.
void project_knot_values(Matrix& values, const KnotSystem& system, Penalty penalty,
                         VectorView weights, const ScaledConstraints& constraints,
                         Monitor& monitor);

}  // namespace difftree::detail
