#include "training/constrained/unit_structure.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

void remove_basis_components(const std::vector<Vector>& basis, VectorSpan vector) {
  for (const Vector& direction : basis) add_scaled(vector, -dot(direction, vector), direction);
}

// An orthonormal basis of the excluded oblique directions, less their excluded inputs.
std::vector<Vector> make_oblique_basis(std::span<const std::size_t> excluded,
                                       const std::vector<Vector>& directions) {
  std::vector<Vector> basis;
  for (std::size_t d = 0; d < directions.size(); ++d) {
    Vector direction = directions[d];
    if (!std::ranges::binary_search(excluded, direction.size() + d)) continue;
    for (const std::size_t j : excluded) {
      if (j < direction.size()) direction[j] = 0.0;
    }
    remove_basis_components(basis, direction);
    const double length = norm(direction);
    if (length <= 1e-9 * norm(directions[d])) continue;
    scale(direction, 1 / length);
    basis.push_back(std::move(direction));
  }
  return basis;
}

}  // namespace

UnitStructure::UnitStructure(const Net& net, std::span<const ShapeConstraint> constraints)
    : requirements_(net.outputs()), owners_(net.depth()) {
  std::vector<Vector> directions;
  for (const ShapeConstraint& constraint : constraints) {
    Requirements required{constraint.kind == ShapeKind::curvature,
                          list_nonzero_indices(constraint.inputs)};
    const bool has_fixed_slope = constraint.kind == ShapeKind::slope && constraint.is_equality &&
                                 !required.excluded_inputs.empty();
    if (has_fixed_slope && required.excluded_inputs.size() > 1) {
      const auto index = std::ranges::find(directions, constraint.inputs) - directions.begin();
      if (index == std::ssize(directions)) directions.push_back(constraint.inputs);
      required.excluded_inputs = {net.inputs() + index};
    }
    if (!required.is_convex && !has_fixed_slope) continue;
    conditions_.push_back({{ShapeKind::curvature, constraint.outputs}, required});
    for (const std::size_t k : list_nonzero_indices(constraint.outputs)) {
      requirements_[k].is_convex |= required.is_convex;
      std::vector<std::size_t>& excluded = requirements_[k].excluded_inputs;
      if (has_fixed_slope && std::ranges::count(excluded, required.excluded_inputs[0]) == 0) {
        excluded.push_back(required.excluded_inputs[0]);
        std::ranges::sort(excluded);
      }
    }
  }
  for (const Requirements& required : requirements_)
    oblique_bases_.push_back(make_oblique_basis(required.excluded_inputs, directions));
  select_pivots();
  for (std::size_t l = 0; l < net.depth(); ++l) {
    while (owners_[l].size() < net.layers()[l].units) owners_[l].push_back(select_owner());
  }
}

// Single outputs come first, which leaves the fewest sums without a pivot.
void UnitStructure::select_pivots() {
  std::ranges::stable_sort(conditions_, {}, [](const Condition& condition) {
    return list_nonzero_indices(condition.sum.outputs).size();
  });
  std::vector<bool> is_used(requirements_.size());
  for (Condition& condition : conditions_) {
    if (!condition.requirements.is_convex) continue;
    const Vector& weights = condition.sum.outputs;
    const std::vector<std::size_t> outputs = list_nonzero_indices(weights);
    double max_weight = 0.0;
    for (const std::size_t k : outputs) {
      if (is_used[k] || std::abs(weights[k]) <= max_weight) continue;
      max_weight = std::abs(weights[k]);
      condition.pivot = k;
    }
    for (const std::size_t k : outputs) is_used[k] = true;
  }
}

double UnitStructure::get_curvature_sign(std::size_t output) const {
  for (const auto& [sum, required, pivot] : conditions_) {
    if (pivot == output && list_nonzero_indices(sum.outputs).size() == 1)
      return std::copysign(1.0, sum.outputs[output]);
  }
  return 0.0;
}

std::size_t UnitStructure::select_owner() const {
  std::vector<std::size_t> counts(requirements_.size());
  for (const std::vector<std::size_t>& layer : owners_) {
    for (const std::size_t owner : layer) ++counts[owner];
  }
  return std::ranges::min_element(counts) - counts.begin();
}

bool UnitStructure::meets_requirements(std::size_t layer, std::size_t unit,
                                       const Requirements& required) const {
  const Requirements& own = requirements_[owners_[layer][unit]];
  return (layer == 0 || own.is_convex || !required.is_convex) &&
         std::ranges::includes(own.excluded_inputs, required.excluded_inputs);
}

// Ascending indices among all hidden units.
std::vector<std::size_t> UnitStructure::list_allowed_units(const Requirements& required) const {
  std::vector<std::size_t> units;
  for (std::size_t l = 0, index = 0; l < owners_.size(); ++l) {
    for (std::size_t unit = 0; unit < owners_[l].size(); ++unit, ++index) {
      if (meets_requirements(l, unit, required)) units.push_back(index);
    }
  }
  return units;
}

std::vector<bool> UnitStructure::find_zero_weights(const Net& net) const {
  std::vector<bool> is_zero(net.weights.size());
  const auto restrict_reader = [&](std::size_t layer, std::size_t unit,
                                   const Requirements& required) {
    const std::size_t first = net.layers()[layer].first_weight + unit * net.layers()[layer].sources;
    for (std::size_t l = 0; l < layer; ++l) {
      for (std::size_t source = 0; source < owners_[l].size(); ++source) {
        if (meets_requirements(l, source, required)) continue;
        is_zero[first + net.layers()[l].first_unit + source] = true;
      }
    }
    for (const std::size_t j : required.excluded_inputs) {
      if (layer < net.depth() && j < net.inputs()) is_zero[first + 1 + j] = true;
    }
  };
  for (std::size_t l = 0; l < net.depth(); ++l) {
    for (std::size_t unit = 0; unit < owners_[l].size(); ++unit) {
      restrict_reader(l, unit, requirements_[owners_[l][unit]]);
    }
  }
  for (const Condition& condition : conditions_) {
    const std::vector<std::size_t> outputs = list_nonzero_indices(condition.sum.outputs);
    if (outputs.size() == 1) restrict_reader(net.depth(), outputs[0], condition.requirements);
  }
  return is_zero;
}

ConvexParameterization UnitStructure::make_parameterization(const Net& net) const {
  std::vector<ConvexSum> sums;
  for (const auto& [sum, required, pivot] : conditions_) {
    if (pivot) sums.push_back({sum.outputs, list_allowed_units(required), *pivot});
  }
  std::vector<bool> is_convex;
  for (const std::vector<std::size_t>& layer : owners_) {
    for (const std::size_t owner : layer) is_convex.push_back(requirements_[owner].is_convex);
  }
  return {net, std::move(sums), find_zero_weights(net), std::move(is_convex), smoothing_};
}

std::vector<NetworkCut> UnitStructure::list_cuts(const Net& net, bool omits_parameterized) const {
  std::vector<NetworkCut> cuts;
  Matrix coefficient_forms;
  for (const Condition& condition : conditions_) {
    // Returns the cut's factors of the output weights on the hidden units.
    const auto append_cut = [&] {
      cuts.push_back({&condition.sum, Vector(net.output_layer().sources), {}});
      return VectorSpan(cuts.back().point).subspan(1 + net.inputs());
    };
    const std::vector<std::size_t> allowed = list_allowed_units(condition.requirements);
    for (std::size_t unit = 0; unit < net.hidden_unit_count(); ++unit) {
      if (std::ranges::binary_search(allowed, unit)) continue;
      for (const double sign : {-1.0, 1.0}) append_cut()[unit] = sign;
    }
    if (!condition.requirements.is_convex || (omits_parameterized && condition.pivot)) continue;
    if (coefficient_forms.empty())
      coefficient_forms = make_parameterization(net).compute_coefficient_forms(net.weights);
    for (const std::size_t unit : allowed)
      add_scaled(append_cut(), -1.0, coefficient_forms.row(unit));
  }
  return cuts;
}

void UnitStructure::clip_weights(Net& net) const {
  const std::vector<bool> is_zero = find_zero_weights(net);
  for (std::size_t w = 0; w < is_zero.size(); ++w) {
    if (is_zero[w]) net.weights[w] = 0.0;
  }
  ConvexParameterization parameterization = make_parameterization(net);
  net.weights =
      parameterization.compute_weights(parameterization.compute_parameters(net.weights, 0.0));
  project_weights(net, net.weights);
}

void UnitStructure::project_input_weights(std::size_t layer, std::size_t unit,
                                          VectorSpan weights) const {
  remove_basis_components(oblique_bases_[owners_[layer][unit]], weights);
}

void UnitStructure::project_weights(const Net& net, VectorSpan weights) const {
  for (std::size_t l = 0; l < net.depth(); ++l) {
    const Net::Layer& layer = net.layers()[l];
    for (std::size_t unit = 0; unit < layer.units; ++unit) {
      project_input_weights(
          l, unit, weights.subspan(layer.first_weight + unit * layer.sources + 1, net.inputs()));
    }
  }
}

void UnitStructure::project_curvature(const Net& net, Matrix& curvature) const {
  if (std::ranges::all_of(oblique_bases_, [](const auto& basis) { return basis.empty(); })) return;
  for (std::size_t i = 0; i < curvature.rows(); ++i) {
    for (std::size_t j = 0; j < i; ++j) curvature(j, i) = curvature(i, j);
  }
  for (int side = 0; side < 2; ++side) {
    for (std::size_t i = 0; i < curvature.rows(); ++i) project_weights(net, curvature.row(i));
    curvature = MatrixView(curvature).transposed().copy();
  }
}

void UnitStructure::add_unit(Net& net, std::size_t layer) {
  std::vector<std::size_t> kept(owners_[layer].size());
  std::iota(kept.begin(), kept.end(), 0);
  net = net.copy_with_units(layer, kept, 1);
  owners_[layer].push_back(select_owner());
}

void UnitStructure::remove_unused_units(Net& net) {
  // Below this, a weight is the round-off of the solver.
  constexpr double kMinWeight = 1e-13;
  for (std::size_t l = net.depth(); l-- > 0;) {
    std::vector<std::size_t> kept, owners;
    for (std::size_t unit = 0; unit < owners_[l].size(); ++unit) {
      if (std::ranges::all_of(
              net.list_outgoing_weights(net.layers()[l].first_unit + unit),
              [&](std::size_t w) { return std::abs(net.weights[w]) < kMinWeight; })) {
        continue;
      }
      kept.push_back(unit);
      owners.push_back(owners_[l][unit]);
    }
    net = net.copy_with_units(l, kept, 0);
    owners_[l] = std::move(owners);
  }
}

}  // namespace difftree::detail
