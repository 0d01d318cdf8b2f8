#pragma once

namespace difftree::detail {

/// in_domain accepts a point that violates a side of the box or a face by this fraction of the
/// box's width along its normal. It exceeds MILP solvers' feasibility and integrality tolerances,
/// so that an export can state the faces exactly and every solution is still in the domain.
inline constexpr double kDomainTolerance = 2e-5;

}  // namespace difftree::detail
