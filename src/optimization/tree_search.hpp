#pragma once

#include "base/monitor.hpp"
#include "difftree/optimize.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// The exact optimum over every non-empty leaf, for a problem without nonlinear terms. Fills
/// `status`, `x` and `bound`.
Optimum optimize_tree(const AffineTree& tree, const LinearProblem& problem,
                      const Deadline& deadline, Monitor& monitor);

}  // namespace difftree::detail
