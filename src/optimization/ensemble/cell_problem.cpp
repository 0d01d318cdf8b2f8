#include "optimization/ensemble/cell_problem.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "models/affine_tree.hpp"
#include "models/conversions.hpp"
#include "models/tree_ensemble.hpp"
#include "optimization/model_search.hpp"

namespace difftree::detail {
namespace {

double evaluate_lifted_objective(const LinearProblem& problem, const AffineTree& leaf,
                                 Vector values) {
  const Vector x = values;
  for (std::size_t k = 0; k < problem.output_count; ++k) {
    values.push_back(evaluate_leaf(leaf, 0, k, x));
  }
  for (const NonlinearTerm& term : problem.nonlinear_terms) {
    values.push_back(
        apply_operation(term.operation, term.left.evaluate(values), term.right.evaluate(values)));
  }
  return problem.objective.evaluate(values);
}

}  // namespace

Vector find_cell_center(const LinearProblem& problem, const Box& box) {
  Vector x(problem.input_count());
  for (std::size_t j = 0; j < x.size(); ++j) x[j] = std::midpoint(box.lo[j], box.hi[j]);
  for (const std::size_t j : problem.integers) x[j] = std::floor(x[j]);
  return x;
}

AffineTree linearize_ensemble(const TreeEnsemble& ensemble, VectorView features) {
  Vector intercepts = ensemble.base_scores;
  Matrix slopes(intercepts.size(), features.size());
  for (const AxisAlignedTree& tree : ensemble.trees) {
    const std::size_t leaf = find_leaf(tree, features);
    intercepts[tree.output] += tree.leaf_values[leaf];
    const TermRange terms = get_term_range(tree, leaf);
    for (std::size_t term = terms.first; term < terms.last; ++term) {
      slopes(tree.output, tree.term_features[term]) += tree.term_coefficients[term];
    }
  }
  AffineTreeBuilder builder(features.size(), intercepts.size());
  builder.add_leaf(slopes.values(), intercepts);
  return std::move(builder).finish();
}

Optimum optimize_cell(AffineTree leaf, const LinearProblem& problem, std::size_t part,
                      const Box& cell, const Deadline& deadline, Monitor& monitor) {
  const auto p = static_cast<std::ptrdiff_t>(problem.input_count());
  LinearProblem restricted = problem;
  restricted.start_points.clear();
  restricted.space.box = {{cell.lo.begin(), cell.lo.begin() + p},
                          {cell.hi.begin(), cell.hi.begin() + p}};
  if (!problem.space.regions.empty()) restricted.space.regions = {problem.space.regions[part]};
  const Model model = make_imported_model(std::move(leaf));
  Optimum optimum = search_model(model, std::move(restricted), deadline, monitor);
  if (!optimum.x.empty()) {
    optimum.objective = evaluate_lifted_objective(problem, *model.get_tree(), optimum.x);
  }
  return optimum;
}

}  // namespace difftree::detail
