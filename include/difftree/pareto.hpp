#pragma once

// Trade-offs between several objectives of a crisp model.

#include <cstddef>
#include <string>
#include <vector>

#include "difftree/optimize.hpp"

namespace difftree {

namespace limits {

inline constexpr std::size_t kParetoObjectives = 6;
inline constexpr std::size_t kParetoPoints = 1'000;

}  // namespace limits

struct ParetoOptions {
  /// Two or more objectives in all, each as in OptimizeOptions.
  std::vector<Column> maximize;
  std::vector<Column> minimize;
  /// Without an objective. Its time limit is for the whole front.
  OptimizeOptions problem;
  std::size_t point_count = 20;
};

struct ParetoFront {
  OptimizeStatus status = OptimizeStatus::infeasible;
  std::vector<std::string> objective_names;  ///< (k,): those of `maximize`, then of `minimize`.
  std::vector<ObjectiveSense> senses;        ///< (k,)
  /// Ascending in the first objective, which is each point's `objective`. There are fewer than
  /// `point_count` if the front has fewer points, or after a timeout.
  std::vector<Optimum> points;
  Matrix objectives;                  ///< (points, k)
  std::vector<std::string> conflict;  ///< As in Optimum.
};

/// Evenly spread feasible points, at each of which no objective can improve unless another worsens.
ParetoFront find_pareto_front(const Model& model, const ParetoOptions& options,
                              const Control& control = {});

}  // namespace difftree
