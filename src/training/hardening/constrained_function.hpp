#pragma once

// Imposes a user's constraints on the function that hardening fits.

#include <cstdint>
#include <span>
#include <vector>

#include "training/constrained/scaled_constraints.hpp"
#include "training/hardening/fit_crisp_function.hpp"

namespace difftree::detail::hardening {

/// Adds to `continuous_outputs` the affine outputs that may not jump under the constraints, and
/// those that a constraint couples to a continuous one.
void add_continuous_outputs(std::span<const ShapeConstraint> constraints,
                            const std::vector<bool>& affine_outputs,
                            std::vector<std::int64_t>& continuous_outputs);

/// `function` was fitted to `rows`.
void project_crisp_function(CrispFunction& function, const ScaledRows& rows,
                            const ScaledConstraints& constraints, const HardeningTask& task);

}  // namespace difftree::detail::hardening
