#include "optimization/model_search.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "optimization/ensemble/ensemble_search.hpp"
#include "optimization/network_search.hpp"
#include "optimization/tree_search.hpp"
#include "problem/integer_variables.hpp"

namespace difftree::detail {
namespace {

// Converts the constraints on a single input into bounds, which a solution satisfies exactly.
// Returns false if an input's range becomes empty.
bool move_bounds_into_box(LinearProblem& problem) {
  Box& box = problem.space.box;
  std::vector<LinearConstraint> remaining;
  for (LinearConstraint& constraint : problem.constraints) {
    const LinearTerms& terms = constraint.expression.terms;
    if (terms.variables.size() != 1 || terms.variables[0] >= problem.input_count()) {
      remaining.push_back(std::move(constraint));
      continue;
    }
    const std::size_t j = terms.variables[0];
    const double a = terms.coefficients[0];
    const double lo = (a > 0 ? constraint.lo : constraint.hi) / a;
    const double hi = (a > 0 ? constraint.hi : constraint.lo) / a;
    const double relative_round_off = std::abs(a) == 1 ? 0.0 : 4 * kEpsilon;
    const double old_lo = box.lo[j], old_hi = box.hi[j];
    if (lo > old_hi + relative_round_off * std::abs(old_hi) ||
        hi < old_lo - relative_round_off * std::abs(old_lo)) {
      return false;
    }
    box.lo[j] = std::clamp(lo, old_lo, old_hi);
    box.hi[j] = std::clamp(hi, old_lo, old_hi);
  }
  problem.constraints = std::move(remaining);
  return true;
}

}  // namespace

void throw_soft_model_error(const Model& model) {
  if (model.kind == ModelKind::soft_tree) {
    throw WrongModelKind(
        "optimize needs a crisp model, and this tree is soft: harden it first, with "
        "model.harden(X, y), or fit a crisp one with fit_surrogate or plain 'difftree fit'");
  }
  throw WrongModelKind(format_string(
      "optimize needs a crisp regression model, and a {} cannot be hardened into one: harden a "
      "single regression tree, or fit with fit_surrogate or plain 'difftree fit'",
      kind_name(model.kind)));
}

Optimum search_model(const Model& model, LinearProblem problem, const Deadline& deadline,
                     Monitor& monitor) {
  if (!move_bounds_into_box(problem) || !round_integer_bounds(problem, problem.space.box))
    return {.bound = -problem.get_sign() * kInfinity};
  const auto search_tree = [&](const CrispTree& crisp) {
    if (problem.nonlinear_terms.empty())
      return optimize_tree(crisp.tree, problem, deadline, monitor);
    const ReluNetwork empty_network{.input_count = problem.input_count()};
    return optimize_network({empty_network, &crisp.tree}, problem, deadline, monitor);
  };
  const auto search_network = [&](const NetworkComponents& components) {
    return optimize_network(components, problem, deadline, monitor);
  };
  const auto is_used = [&](std::int64_t output) { return problem.uses_output(output); };
  return std::visit(
      Overloaded{[&](const TreeEnsemble& ensemble) {
                   return optimize_ensemble(ensemble, problem, deadline, monitor);
                 },
                 [&](const SoftEnsemble&) -> Optimum { throw_soft_model_error(model); },
                 search_tree, [&](const ReluNetwork& network) { return search_network({network}); },
                 [&](const HardenedTree& tree) {
                   return tree.hinges && std::ranges::any_of(tree.hinges->outputs, is_used)
                              ? search_network(
                                    {tree.hinges->network, &tree.crisp.tree, tree.hinges->outputs})
                              : search_tree(tree.crisp);
                 }},
      model.function);
}

}  // namespace difftree::detail
