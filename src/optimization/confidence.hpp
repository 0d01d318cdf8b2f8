#pragma once

// Replaces a problem's `confidence` and `max_failure_log_odds` by ordinary constraints.

#include <optional>
#include <span>
#include <string_view>

#include "optimization/problem_solver.hpp"

namespace difftree::detail {

/// The text of the constraint on the failure model.
inline constexpr std::string_view kFailureConstraintText = "the probability of a failed run";

struct DeterministicProblem {
  /// Present if a constraint needs the failure model: the result of append_failure_output.
  std::optional<Model> extended_model;
  /// The original constraints come first. Each margin has the text and the side of its original.
  OptimizationProblem problem;
  /// As from solve_deterministic_problem. Not set if `confidence` is given without an objective.
  Optimum optimum;

  const Model& select_model(const Model& original) const {
    return extended_model ? *extended_model : original;
  }
};

/// Each constraint on outputs gets a margin that is a maximum of affine functions of the features.
/// It covers the prediction intervals at the optimum, or without an objective, on a sample of
/// points. `exact_constraints` follow the original ones, and apply to the predictions without a
/// margin.
DeterministicProblem solve_chance_problem(const Model& model, const OptimizationProblem& problem,
                                          const SearchContext& context,
                                          std::span<const Constraint> exact_constraints = {});

}  // namespace difftree::detail
