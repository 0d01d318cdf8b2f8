// Branch and bound over boxes of an ensemble's grid. Message passing bounds the trees, Lagrange
// multipliers price the constraints, and the searches for a single tree solve each candidate cell.

#include "optimization/ensemble/ensemble_search.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "models/tree_ensemble.hpp"
#include "optimization/ensemble/cell_problem.hpp"
#include "optimization/ensemble/node_processor.hpp"

namespace difftree::detail {
namespace {

// The range of each score over the features in `box`, from each tree's extreme leaves.
Box bound_ensemble_scores(const TreeEnsemble& ensemble, const Box& box) {
  Box scores{ensemble.base_scores, ensemble.base_scores};
  for (const AxisAlignedTree& tree : ensemble.trees) {
    double min_value = kInfinity, max_value = -kInfinity;
    for (std::size_t leaf = 0; leaf < tree.leaf_count(); ++leaf) {
      double lo = tree.leaf_values[leaf], hi = lo;
      const TermRange terms = get_term_range(tree, leaf);
      for (std::size_t term = terms.first; term < terms.last; ++term) {
        const double coefficient = tree.term_coefficients[term];
        lo += coefficient * (coefficient > 0 ? box.lo : box.hi)[tree.term_features[term]];
        hi += coefficient * (coefficient > 0 ? box.hi : box.lo)[tree.term_features[term]];
      }
      min_value = std::min(min_value, lo);
      max_value = std::max(max_value, hi);
    }
    scores.lo[tree.output] += min_value;
    scores.hi[tree.output] += max_value;
    require(std::isfinite(scores.hi[tree.output] - scores.lo[tree.output]),
            "the ensemble's linear leaves overflow within these bounds");
  }
  return scores;
}

// One root for each convex part of the domain.
std::vector<EnsembleNode> make_ensemble_roots(const EnsembleContext& context,
                                              const FactorGraph& whole_graph, double bound) {
  auto graph = std::make_shared<FactorGraph>();
  if (!GraphRestrictor(context.structure).restrict_graph(whole_graph, context.root_box, *graph)) {
    return {};
  }
  initialize_messages(*graph);
  const Lagrangian lagrangian = make_lagrangian(
      context.structure, context.constraints.get_objective(), {}, {}, context.root_box);
  std::vector<EnsembleNode> roots;
  for (std::size_t part = 0; part < context.constraints.get_part_count(); ++part) {
    roots.push_back({bound, part, context.root_box, lagrangian, graph});
  }
  return roots;
}

// A cell's solution tends to lie on its thresholds, where rounding an input changes the leaves.
// This moves it as far inside as costs nothing, along the inputs that the objective allows.
Vector move_away_from_thresholds(const EnsembleContext& context, const EnsembleState& state) {
  const LinearProblem& problem = context.problem;
  const auto& [x, part, cell, cell_bound] = state.incumbent;
  const AffineTree leaf = linearize_ensemble(context.structure.ensemble, x);
  std::vector<bool> is_movable(problem.variable_count(), true);
  const auto fix_variables = [&](const AffineExpression& expression) {
    for (const std::size_t j : expression.terms.variables) is_movable[j] = false;
  };
  fix_variables(problem.objective);
  for (const NonlinearTerm& term : problem.nonlinear_terms) {
    fix_variables(term.left);
    fix_variables(term.right);
  }
  for (std::size_t i = 0; i < leaf.slopes.size(); ++i) {
    if (leaf.slopes.data()[i] != 0) is_movable[i % x.size()] = false;
  }
  for (const std::size_t j : problem.integers) is_movable[j] = false;
  const Vector center = find_cell_center(problem, cell);
  for (const double fraction : {1.0, 0.1, 1e-3, 1e-6}) {
    Box inner{x, x};
    for (std::size_t j = 0; j < x.size(); ++j) {
      if (!is_movable[j]) continue;
      inner.lo[j] = std::lerp(cell.lo[j], center[j], fraction);
      inner.hi[j] = std::lerp(cell.hi[j], center[j], fraction);
    }
    Optimum moved = optimize_cell(leaf, problem, part, inner, context.deadline, context.monitor);
    if (!moved.x.empty() && problem.get_sign() * moved.objective >= state.best_value) {
      return std::move(moved.x);
    }
  }
  return x;
}

Optimum search_ensemble_roots(const EnsembleContext& context, std::vector<EnsembleNode> roots) {
  WorkspacePool<EnsembleNodeProcessor> processors(context.monitor);
  EnsembleState initial_state;
  // A dive without an incumbent branches poorly, so it serves only to find one.
  for (const EnsembleNode& root : roots) {
    EnsembleNodeProcessor& processor = processors.get_workspace(0, context);
    for (const Vector& x : context.problem.start_points) {
      processor.try_start_point(root, x, initial_state);
    }
    if (initial_state.incumbent.x.empty()) processor.search_from_random_cells(root, initial_state);
    std::vector<EnsembleNode> discarded_nodes;
    if (initial_state.incumbent.x.empty() && !context.deadline.is_exceeded()) {
      processor.dive_from_node(root, initial_state, discarded_nodes);
    }
  }
  const SearchPolicy<EnsembleNode, EnsembleIncumbent> policy{
      .process_node =
          [&](EnsembleNode node, EnsembleState& state, std::vector<EnsembleNode>& children,
              std::size_t worker) {
            processors.get_workspace(worker, context)
                .dive_from_node(std::move(node), state, children);
          },
      .compute_pruning_threshold =
          [&](const EnsembleState& state) { return context.compute_pruning_threshold(state); },
      .nodes_per_task = 4,
      .stage = "searching cells"};
  const auto [state, timed_out] = run_branch_and_bound(std::move(roots), std::move(initial_state),
                                                       policy, context.deadline, context.monitor);
  const double threshold = context.compute_pruning_threshold(state);
  const double sign = context.problem.get_sign();
  Optimum optimum{.bound = sign * std::max(state.bound, threshold)};
  if (!state.incumbent.x.empty()) {
    optimum.status = OptimizeStatus::optimal;
    optimum.x = move_away_from_thresholds(context, state);
  }
  if (timed_out || (state.bound > threshold && context.deadline.is_exceeded())) {
    optimum.status = OptimizeStatus::time_limit;
  }
  if (optimum.status == OptimizeStatus::infeasible) optimum.bound = -sign * kInfinity;
  return optimum;
}

}  // namespace

Optimum optimize_ensemble(const TreeEnsemble& ensemble, const LinearProblem& problem,
                          const Deadline& deadline, Monitor& monitor) {
  const NodeConstraints constraints(problem);
  const std::optional<Box> root_box =
      constraints.make_root_box(bound_ensemble_scores(ensemble, problem.space.box));
  if (!root_box) return {.bound = -problem.get_sign() * kInfinity};
  const ValueRange range = bound_affine_expression(constraints.get_objective(), *root_box);
  require(range.is_finite(), "the objective overflows within these bounds");

  EnsembleStructure structure{.ensemble = ensemble, .sides = constraints.list_sides()};
  std::vector<bool> is_output_used(problem.output_count);
  for (const SignedOutput& side : structure.sides) is_output_used[side.output] = true;
  structure.grid = make_ensemble_grid(ensemble, is_output_used, problem.space.box, problem.integers,
                                      problem.indicator_groups);
  const FactorGraph graph = build_factor_graph(structure);
  const double scale =
      range.width() > 1e-9 * range.magnitude() ? range.width() : std::max(range.magnitude(), 1.0);
  const EnsembleContext context{problem,  constraints, structure, *root_box,
                                deadline, monitor,     scale,     range.lo - 1e-3 * scale};
  return search_ensemble_roots(context, make_ensemble_roots(context, graph, range.hi));
}

}  // namespace difftree::detail
