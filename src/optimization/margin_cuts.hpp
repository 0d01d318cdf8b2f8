#pragma once

// Cut generation for chance constraints. A margin is not convex, so a cut can exclude points that
// satisfy its constraint; each cut is therefore tilted to keep the best such point known.

#include <optional>
#include <vector>

#include "optimization/interval_margins.hpp"
#include "optimization/problem_solver.hpp"

namespace difftree::detail {

class MarginCutGenerator {
 public:
  /// `model` gives the intervals, and `search_model` is what `problem` refers to. Both have their
  /// categories expanded. It keeps references to its arguments.
  MarginCutGenerator(const Model& model, const Model& search_model,
                     const OptimizationProblem& problem,
                     const std::vector<ChanceConstraint>& constraints,
                     const SearchContext& context);

  /// Adds cuts until the optimum satisfies the chance constraints. `incumbent` is empty, or a
  /// feasible point that satisfies them.
  Optimum solve(Vector incumbent);
  /// Adds cuts until they exclude every sample that violates a chance constraint.
  void cover_samples();
  /// The problem with the current cuts.
  OptimizationProblem make_problem() const;

 private:
  struct MarginCut {
    std::size_t constraint;
    AffineExpression margin;
  };

  void find_sample_incumbent();
  double evaluate_objective(VectorView x) const;
  void add_cut(std::size_t index, VectorView x, double inflation, bool is_local_to_levels);
  void keep_incumbent(MarginCut& cut, VectorView x) const;
  bool add_violated_cuts(VectorView x, int iteration);
  Optimum run_cutting_planes();

  const Model& model_;
  const Model& search_model_;
  const OptimizationProblem& problem_;
  const std::vector<ChanceConstraint>& constraints_;
  SearchContext context_;
  Matrix samples_;                            // Points of the box and the data domain.
  std::vector<MarginValues> sample_margins_;  // One per chance constraint, as is min_margins_.
  Vector min_margins_;
  std::vector<MarginCut> cuts_;
  Vector incumbent_;
};

}  // namespace difftree::detail
