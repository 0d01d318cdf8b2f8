#include "optimization/local_linearization.hpp"

#include <algorithm>
#include <cmath>

#include "geometry/affine_form.hpp"
#include "models/affine_tree.hpp"
#include "models/output_link.hpp"
#include "models/relu_network.hpp"
#include "relaxation/flat_network.hpp"

namespace difftree::detail {
namespace {

// If a function that has this value and gradient is at 0, adds the row that keeps it on its side.
void add_kink(double value, bool is_positive_side, VectorView gradient, const Box& box,
              Matrix& kinks) {
  if (std::abs(value) > kActiveTolerance * compute_range_width(gradient, box)) return;
  kinks.append_row(gradient);
  if (is_positive_side) scale(kinks.row(kinks.rows() - 1), -1.0);
}

void linearize_tree(const AffineTree& tree, const LinearProblem& problem,
                    std::span<const std::int64_t> network_outputs, VectorView x,
                    LocalLinearization& local) {
  const std::size_t leaf = route(tree, x);
  bool is_used = false;
  for (std::size_t k = 0; k < tree.output_count(); ++k) {
    if (std::ranges::binary_search(network_outputs, static_cast<std::int64_t>(k))) continue;
    std::ranges::copy(get_leaf_slope(tree, leaf, k), local.gradients.row(k).begin());
    is_used = is_used || problem.uses_output(k);
  }
  for (AffineTree::Link link = tree.root(); is_used && !AffineTree::is_leaf(link);) {
    const auto split = static_cast<std::size_t>(link);
    const bool is_left = is_routed_left(tree, split, x);
    add_kink(dot(tree.normals.row(split), x) - tree.thresholds[split], !is_left,
             tree.normals.row(split), problem.space.box, local.kinks);
    link = is_left ? tree.left[split] : tree.right[split];
  }
}

void linearize_network(const Model& model, const LinearProblem& problem,
                       std::span<const std::int64_t> outputs, VectorView x,
                       LocalLinearization& local) {
  const FlatNetwork network(*model.get_network());
  NetworkPoint point;
  point.evaluate(network, x);
  Vector slopes(network.unit_count()), adjoints(network.value_count());
  for (std::size_t unit = 0; unit < slopes.size(); ++unit) {
    slopes[unit] = evaluate_smooth_hinge_slope(point.preactivations[unit], network.bands[unit]);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto k = static_cast<std::size_t>(outputs[i]);
    expand_coefficients(network.outputs[i], adjoints);
    backpropagate_adjoints(network, slopes, adjoints);
    std::copy_n(adjoints.begin(), x.size(), local.gradients.row(k).begin());
    if (std::isnan(local.values[x.size() + k])) {
      local.values[x.size() + k] = apply_link(model.outputs.link, network.outputs[i](point.values));
    }
  }
  Matrix gradients;
  compute_preactivation_gradients(network, slopes, network.unit_count(), gradients);
  for (std::size_t unit = 0; unit < slopes.size(); ++unit) {
    if (network.bands[unit] > 0) continue;
    add_kink(point.preactivations[unit], slopes[unit] > 0, gradients.row(unit), problem.space.box,
             local.kinks);
  }
}

void linearize_terms(const LinearProblem& problem, LocalLinearization& local) {
  for (std::size_t t = 0; t < problem.nonlinear_terms.size(); ++t) {
    const NonlinearTerm& term = problem.nonlinear_terms[t];
    const double left = term.left.evaluate(local.values), right = term.right.evaluate(local.values);
    const PartialDerivatives partials = differentiate_operation(term.operation, left, right);
    Vector left_gradient = local.compute_gradient(term.left);
    const Vector right_gradient = local.compute_gradient(term.right);
    local.values[problem.first_term_variable() + t] = apply_operation(term.operation, left, right);
    const VectorSpan gradient = local.gradients.row(problem.output_count + t);
    add_scaled(gradient, partials.left, left_gradient);
    if (term.right.term_count() > 0) add_scaled(gradient, partials.right, right_gradient);
    if (term.operation == Operation::abs || term.operation == Operation::maximum) {
      add_scaled(left_gradient, -1.0, right_gradient);
      add_kink(left - right, left >= right, left_gradient, problem.space.box, local.kinks);
    }
  }
}

}  // namespace

Vector LocalLinearization::compute_gradient(const AffineExpression& expression) const {
  Vector gradient(gradients.cols());
  for (std::size_t i = 0; i < expression.term_count(); ++i) {
    const std::size_t variable = expression.terms.variables[i];
    if (variable < gradient.size()) {
      gradient[variable] += expression.terms.coefficients[i];
    } else {
      add_scaled(gradient, expression.terms.coefficients[i],
                 gradients.row(variable - gradient.size()));
    }
  }
  return gradient;
}

LocalLinearization linearize_problem(const Model& model, const LinearProblem& problem, VectorView x,
                                     VectorView y) {
  LocalLinearization local{to_vector(x), Matrix(problem.variable_count() - x.size(), x.size()),
                           Matrix(0, x.size()),
                           !std::holds_alternative<TreeEnsemble>(model.function)};
  local.values.insert(local.values.end(), y.begin(), y.end());
  local.values.resize(problem.variable_count(), std::numeric_limits<double>::quiet_NaN());
  if (local.has_gradients) {
    const std::vector<std::int64_t> network_outputs = model.get_network_outputs();
    if (model.get_tree() != nullptr)
      linearize_tree(*model.get_tree(), problem, network_outputs, x, local);
    if (model.get_network() != nullptr)
      linearize_network(model, problem, network_outputs, x, local);
  }
  const OutputLink link = model.outputs.link;
  for (std::size_t k = 0; k < problem.output_count; ++k) {
    scale(local.gradients.row(k),
          compute_link_slope(link, invert_link(link, local.values[x.size() + k])));
  }
  linearize_terms(problem, local);
  return local;
}

}  // namespace difftree::detail
