#pragma once

// The constraints of an ensemble's problem as linear rows over a box. The variables are the
// features, the auxiliary variables of nonlinear terms, then the outputs.

#include <optional>
#include <vector>

#include "optimization/ensemble/factor_graph.hpp"
#include "problem/term_relaxation.hpp"

namespace difftree::detail {

class NodeConstraints {
 public:
  /// It keeps a reference to `problem`.
  explicit NodeConstraints(const LinearProblem& problem);

  const TermRelaxation& get_relaxation() const { return relaxation_; }
  /// To be maximised.
  const AffineExpression& get_objective() const { return objective_; }
  /// The number of convex parts of the domain.
  std::size_t get_part_count() const { return part_rows_.size(); }
  /// The signed outputs that the objective or a constraint can gain from, ascending by output.
  std::vector<SignedOutput> list_sides() const;

  /// The box of all variables, given the ranges of the outputs; nullopt if it is empty.
  std::optional<Box> make_root_box(const Box& outputs) const;
  /// Tightens `box` to the points of this part of the domain that satisfy the constraints and
  /// whose objective is at least `threshold`. False if there is none.
  bool propagate_bounds(std::size_t part, double threshold, Box& box) const;
  /// Expressions that are at most 0 at each feasible point of `box`, but not at all of its points.
  std::vector<AffineExpression> list_active_rows(std::size_t part, const Box& box) const;

 private:
  const LinearProblem& problem_;
  TermRelaxation relaxation_;
  AffineExpression objective_;
  std::vector<std::vector<AffineExpression>> part_rows_;
};

}  // namespace difftree::detail
