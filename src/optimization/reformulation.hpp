#pragma once

// Any problem as an ordinary one on a piecewise-affine model, for the exporters.

#include <optional>

#include "difftree/control.hpp"
#include "problem/link_removal.hpp"

namespace difftree::detail {

struct Reformulation {
  /// Its categories are expanded and its link is the identity. With `confidence` and a failure
  /// model, it is the result of append_failure_output.
  Model model;
  /// Without `confidence`. The original constraints come first; the others are linear if those are.
  OptimizationProblem problem;
  std::optional<LinkedObjective> linked_objective;
};

/// With `confidence` and an objective this solves the problem, so that the result has the optimum
/// that `optimize` finds.
Reformulation reformulate_problem(const Model& model, const OptimizationProblem& problem,
                                  std::optional<double> time_limit, const Control& control);

}  // namespace difftree::detail
