#include "optimization/network_subproblem.hpp"

#include <algorithm>
#include <utility>

#include "models/affine_tree.hpp"
#include "optimization/leaf_program.hpp"
#include "problem/integer_variables.hpp"
#include "relaxation/relaxation.hpp"

namespace difftree::detail {
namespace {

// The network's index for a model output, or nullopt if the tree computes it.
std::optional<std::size_t> find_network_output(const NetworkComponents& components,
                                               std::size_t output) {
  if (components.tree == nullptr) return output;
  const std::span<const std::int64_t> outputs = components.network_outputs;
  const auto found = std::ranges::find(outputs, static_cast<std::int64_t>(output));
  if (found == outputs.end()) return std::nullopt;
  return static_cast<std::size_t>(found - outputs.begin());
}

AffineFormView get_output_form(const NetworkComponents& components, const FlatNetwork& network,
                               const NetworkSubproblem& subproblem, std::size_t output) {
  if (const auto index = find_network_output(components, output)) return network.outputs[*index];
  const std::size_t leaf = subproblem.leaf_point->leaf;
  return {get_leaf_slope(*components.tree, leaf, output), 0,
          components.tree->intercepts(leaf, output)};
}

AffineFormView store_form(NetworkSubproblem& subproblem, Vector weights, double bias) {
  while (!weights.empty() && weights.back() == 0) weights.pop_back();
  return {subproblem.storage.emplace_back(std::move(weights)), 0, bias};
}

NetworkSubproblem make_subproblem(const NetworkComponents& components, const FlatNetwork& network,
                                  const TermRelaxation& terms, const Box& box,
                                  const SlabList& slabs, std::optional<LeafPoint> leaf_point) {
  const LinearProblem& problem = terms.get_problem();
  NetworkSubproblem subproblem;
  subproblem.box = box;
  subproblem.leaf_point = std::move(leaf_point);
  const auto to_network_form = [&](const AffineExpression& expression, double sign) {
    Vector weights(network.value_count());
    double bias = expression.constant;
    for (std::size_t i = 0; i < expression.term_count(); ++i) {
      const std::size_t variable = expression.terms.variables[i];
      const double coefficient = expression.terms.coefficients[i];
      if (variable < network.inputs) {
        weights[variable] += coefficient;
        continue;
      }
      const AffineFormView output =
          get_output_form(components, network, subproblem, variable - network.inputs);
      add_scaled(VectorSpan(weights).subspan(output.first, output.weights.size()), coefficient,
                 output.weights);
      bias += coefficient * output.bias;
    }
    scale(weights, sign);
    return store_form(subproblem, std::move(weights), sign * bias);
  };
  subproblem.objective = to_network_form(problem.objective, problem.get_sign());
  for (const LinearConstraint& constraint : problem.constraints) {
    subproblem.constraints.push_back(
        {to_network_form(constraint.expression, 1.0), constraint.lo, constraint.hi});
  }
  for (std::size_t i = 0; i < terms.get_variables().size(); ++i) {
    if (!terms.get_variables()[i].is_operand()) continue;
    AffineExpression residual = terms.get_variables()[i].definition;
    residual.add_term(terms.get_feature_count() + i, -1.0);
    subproblem.definitions.push_back({to_network_form(residual, 1.0), 0.0, 0.0});
  }
  for (const Slab& slab : slabs) {
    if (contains_box(slab, box)) continue;
    subproblem.constraints.push_back(
        {store_form(subproblem, to_vector(slab.normal), 0.0), slab.lo, slab.hi});
  }
  return subproblem;
}

// Replaces the subproblem's box of features by one of all variables. False if that is empty.
bool complete_subproblem_box(const NetworkComponents& components, const FlatNetwork& network,
                             const TermRelaxation& terms, NetworkSubproblem& subproblem,
                             Monitor& monitor) {
  Box& box = subproblem.box;
  if (!round_integer_bounds(terms.get_problem(), box)) return false;
  if (terms.get_variables().empty()) return true;
  Region region(box, network.unit_count());
  region.box.lo.resize(network.inputs);
  region.box.hi.resize(network.inputs);
  const Deadline no_deadline;
  Relaxation relaxation(network, no_deadline, monitor);
  if (!relaxation.tighten(region, TighteningMode::unstable_units)) return false;
  const std::size_t m = terms.get_problem().output_count;
  Box outputs{Vector(m), Vector(m)};
  for (std::size_t k = 0; k < m; ++k) {
    if (find_network_output(components, k) || subproblem.leaf_point) {
      const AffineFormView output = get_output_form(components, network, subproblem, k);
      outputs.lo[k] = -relaxation.bound_maximum(output, -1.0);
      outputs.hi[k] = relaxation.bound_maximum(output, 1.0);
    }
  }
  const std::optional<Box> complete_box = terms.make_box(box, outputs);
  if (complete_box) box = *complete_box;
  return complete_box.has_value();
}

}  // namespace

ReluNetwork append_unused_inputs(const ReluNetwork& network, std::size_t count) {
  const std::size_t p = network.input_count;
  const auto widen_layer = [&](ReluNetwork::Layer& layer) {
    const std::size_t input_columns = p - std::min(p, layer.first_source);
    if (input_columns == 0) {
      layer.first_source += count;
    } else if (layer.weights.cols() > input_columns) {
      Matrix weights(layer.units(), layer.weights.cols() + count);
      for (std::size_t unit = 0; unit < layer.units(); ++unit) {
        for (std::size_t j = 0; j < layer.weights.cols(); ++j) {
          weights(unit, j < input_columns ? j : j + count) = layer.weights(unit, j);
        }
      }
      layer.weights = std::move(weights);
    }
  };
  ReluNetwork widened = network;
  widened.input_count += count;
  std::ranges::for_each(widened.hidden, widen_layer);
  widen_layer(widened.output);
  return widened;
}

std::vector<NetworkSubproblem> make_network_subproblems(const NetworkComponents& components,
                                                        const FlatNetwork& network,
                                                        const TermRelaxation& terms,
                                                        Monitor& monitor) {
  const LinearProblem& problem = terms.get_problem();
  const auto is_output_used = [&](std::size_t k) {
    return problem.uses_output(k) ||
           std::ranges::any_of(terms.get_variables(), [&](const AuxiliaryVariable& variable) {
             return std::ranges::binary_search(variable.definition.terms.variables,
                                               network.inputs + k);
           });
  };
  bool uses_tree = false;
  for (std::size_t k = 0; components.tree != nullptr && k < components.tree->output_count(); ++k) {
    uses_tree = uses_tree || (is_output_used(k) && !find_network_output(components, k));
  }
  Box box = problem.space.box;
  box.lo.resize(terms.get_feature_count());
  box.hi.resize(terms.get_feature_count());
  std::vector<NetworkSubproblem> subproblems;
  const auto add_subproblem = [&](const Box& cell, const SlabList& slabs,
                                  std::optional<LeafPoint> point) {
    NetworkSubproblem subproblem =
        make_subproblem(components, network, terms, cell, slabs, std::move(point));
    if (complete_subproblem_box(components, network, terms, subproblem, monitor)) {
      subproblems.push_back(std::move(subproblem));
    }
  };
  const std::vector<SlabList> parts = list_convex_parts(problem.space);
  if (!uses_tree) {
    for (const SlabList& part : parts) {
      if (!excludes_box(part, box)) add_subproblem(box, part, std::nullopt);
    }
    return subproblems;
  }
  const AffineTree& tree = *components.tree;
  const Vector widths = compute_half_widths(box);
  const TreePaths paths(tree);
  const LinearProblem feasibility_problem{.space = {box}};
  LeafProgram program(tree, feasibility_problem);
  Polytope shape(box, widths);
  for (const LeafCell& cell : enumerate_leaf_cells(tree, {box}, widths, monitor)) {
    monitor.check_cancellation();
    shape.truncate(0);
    paths.push_leaf(cell.leaf, shape);
    const HalfSpaces faces = shape.find_irredundant_rows();
    for (const SlabList& part : parts) {
      if (excludes_box(part, shape.box()) || !program.compute_bound(cell.leaf, part, box)) continue;
      std::optional<LeafSolution> inner_point = program.find_feasible_point();
      if (!inner_point) continue;
      SlabList slabs = to_slabs(faces);
      slabs.insert(slabs.end(), part.begin(), part.end());
      add_subproblem(shape.box(), slabs, LeafPoint{cell.leaf, std::move(inner_point->x)});
    }
  }
  return subproblems;
}

std::optional<LeafPoint> find_leaf_point(const AffineTree& tree, const Box& box, std::size_t leaf) {
  Polytope shape(box, compute_half_widths(box));
  TreePaths(tree).push_leaf(leaf, shape);
  std::optional<Ball> ball = shape.find_largest_ball();
  if (!ball || !shape.correct_rounding_violation(ball->centre)) return std::nullopt;
  return LeafPoint{leaf, std::move(ball->centre)};
}

void move_into_leaf(const AffineTree& tree, const Box& box, const LeafPoint& leaf_point,
                    Vector& x) {
  Polytope shape(box, compute_half_widths(box));
  TreePaths(tree).push_leaf(leaf_point.leaf, shape);
  const Vector start = x;
  for (int exponent = -52; !shape.correct_rounding_violation(x); exponent += 2) {
    if (exponent >= 0) {
      x = leaf_point.x;
      return;
    }
    for (std::size_t j = 0; j < x.size(); ++j) {
      x[j] = start[j] + std::ldexp(leaf_point.x[j] - start[j], exponent);
    }
  }
}

}  // namespace difftree::detail
