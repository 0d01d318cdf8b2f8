#pragma once

// Restates a problem on a model's outputs as one on the values of its function, before the link.

#include <optional>

#include "difftree/problem.hpp"

namespace difftree::detail {

/// The original objective is scale * link(objective) + offset.
struct LinkedObjective {
  OutputLink link = OutputLink::identity;
  double scale = 1.0;
  double offset = 0.0;

  double to_original(double objective) const;
};

struct RawScoreProblem {
  OptimizationProblem problem;
  std::optional<LinkedObjective> linked_objective;  ///< Absent if the objective keeps its value.
};

/// An objective or constraint that is affine in a single output stays linear, because the link is
/// increasing and can be inverted. Elsewhere each output is replaced by the link's formula.
RawScoreProblem remove_output_link(const Model& model, const OptimizationProblem& problem);

}  // namespace difftree::detail
