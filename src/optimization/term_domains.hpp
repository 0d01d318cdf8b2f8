#pragma once

// Proves that a problem's quotients, logarithms and powers are defined at every feasible point.

#include <functional>
#include <vector>

#include "difftree/optimize.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {

struct DefinedProblems {
  /// Their union is the problem, and each sets every term's `operand_range`. There are several if a
  /// divisor takes both signs without reaching 0, and none if the problem is infeasible.
  std::vector<LinearProblem> cases;
  bool timed_out = false;
};

/// Uses interval arithmetic, and where that fails, `search` on the operand. Throws InvalidInput,
/// naming the term, if it can be undefined at a point that satisfies the other constraints.
DefinedProblems prove_terms_defined(LinearProblem problem,
                                    const std::function<Optimum(LinearProblem)>& search);

}  // namespace difftree::detail
