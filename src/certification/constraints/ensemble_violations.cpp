#include "certification/constraints/ensemble_violations.hpp"

#include <algorithm>
#include <utility>

#include "certification/constraints/constraint_space.hpp"
#include "certification/ensemble_derivatives.hpp"
#include "models/conversions.hpp"
#include "optimization/model_search.hpp"

namespace difftree::detail {
namespace {

class EnsembleChecker {
 public:
  EnsembleChecker(const InputSchema& inputs, Box box, const Deadline& deadline, Monitor& monitor)
      : box_(std::move(box)), deadline_(deadline), monitor_(monitor) {
    model_.kind = ModelKind::tree_ensemble;
    model_.inputs = inputs;
    model_.outputs = {.names = {"excess"}, .scaling = make_unit_scaling(1)};
  }

  bool is_finished() const { return !result.is_complete || !result.worst.point.empty(); }

  // Requires ensemble + input_weights . x <= limit. `violation` gives the direction.
  void check_maximum(TreeEnsemble ensemble, VectorView input_weights, double limit,
                     double tolerance, const Box& box, ShapeViolation violation) {
    monitor_.check_cancellation();
    double bound = ensemble.base_scores[0];
    for (const AxisAlignedTree& tree : ensemble.trees) {
      bound += tree.term_features.empty() ? std::ranges::max(tree.leaf_values) : kInfinity;
    }
    if (is_finished() || (max_abs(input_weights) == 0 && bound <= limit + tolerance)) return;
    LinearProblem problem{.maximize = true,
                          .space = {box},
                          .indicator_groups = model_.inputs.indicator_groups,
                          .output_count = 1};
    for (const auto [first, count] : problem.indicator_groups) {
      for (std::size_t j = first; j < first + count; ++j) problem.integers.push_back(j);
    }
    for (const std::size_t j : list_nonzero_indices(input_weights)) {
      problem.objective.add_term(j, input_weights[j]);
    }
    problem.objective.add_term(box.lo.size(), 1.0);
    // Only a violating point is feasible, so the search need not find the maximum of the others.
    problem.constraints.push_back({problem.objective, limit + tolerance});
    model_.function = std::move(ensemble);
    Optimum optimum = search_model(model_, std::move(problem), deadline_, monitor_);
    if (optimum.x.empty()) {
      result.is_complete = optimum.status == OptimizeStatus::infeasible;
      return;
    }
    violation.excess = optimum.bound - limit;
    violation.point = std::move(optimum.x);
    result.worst = std::move(violation);
  }

  // Requires sign * (the jump as `feature` increases) <= 0 at each threshold.
  void check_jumps(const TreeEnsemble& ensemble, std::size_t feature, double sign, double tolerance,
                   const ShapeViolation& violation) {
    for (const double threshold : list_ensemble_thresholds(ensemble, feature, box_)) {
      if (is_finished()) return;
      Box slice = box_;
      slice.lo[feature] = slice.hi[feature] = threshold;
      check_maximum(make_jump_ensemble(ensemble, feature, sign, slice), {}, 0.0, tolerance, slice,
                    violation);
    }
  }

  EnsembleViolation result;

 private:
  Model model_;
  Box box_;
  const Deadline& deadline_;
  Monitor& monitor_;
};

}  // namespace

EnsembleViolation search_ensemble_violation(const TreeEnsemble& ensemble, const InputSchema& inputs,
                                            const ShapeConstraint& constraint,
                                            ShapeTolerance tolerance, const Box& box,
                                            const Deadline& deadline, Monitor& monitor) {
  const TreeEnsemble sum = combine_ensemble_outputs(ensemble, constraint.outputs);
  const Vector& weights = constraint.inputs;
  EnsembleChecker checker(inputs, box, deadline, monitor);
  if (constraint.kind == ShapeKind::value) {
    checker.check_maximum(sum, weights, constraint.limit, tolerance.value, box, {});
  } else if (constraint.kind == ShapeKind::slope) {
    checker.check_maximum(differentiate_ensemble(sum, weights), {}, constraint.limit,
                          tolerance.change / compute_chord_length(box, weights), box,
                          {.direction = weights});
    for (const std::size_t j : list_nonzero_indices(weights)) {
      checker.check_jumps(sum, j, weights[j] > 0 ? 1.0 : -1.0, tolerance.value,
                          {.direction = weights, .is_jump = true});
    }
  } else {
    for (std::size_t j = 0; j < weights.size() && !checker.is_finished(); ++j) {
      Vector axis(weights.size());
      axis[j] = box.hi[j] - box.lo[j];
      for (const double sign : {1.0, -1.0}) {
        checker.check_jumps(sum, j, sign, tolerance.value, {.direction = axis, .is_jump = true});
      }
      checker.check_jumps(differentiate_ensemble(sum, axis), j, -1.0, tolerance.change,
                          {.direction = axis});
    }
  }
  return checker.result;
}

}  // namespace difftree::detail
