#pragma once

#include "base/monitor.hpp"
#include "difftree/optimize.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// The global optimum over the ensemble's scores. Fills `status`, `x` and `bound`.
Optimum optimize_ensemble(const TreeEnsemble& ensemble, const LinearProblem& problem,
                          const Deadline& deadline, Monitor& monitor);

}  // namespace difftree::detail
