#pragma once

#include "optimization/confidence.hpp"

namespace difftree::detail {

/// For an infeasible `problem`, of which `deterministic` is the result: fills `conflict` and
/// `feasible_outside_domain`. After the deadline the conflict may not be minimal.
void explain_infeasibility(const Model& model, const OptimizationProblem& problem,
                           const DeterministicProblem& deterministic, const SearchContext& context,
                           Optimum& optimum);

}  // namespace difftree::detail
