#include "training/constrained/scaled_constraints.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.hpp"
#include "difftree/verify.hpp"
#include "training/data/standardization.hpp"

namespace difftree::detail {
namespace {

// Equalities whose outputs are independent by less than this are dependent.
constexpr double kMinEqualityNorm = 1e-10;

void normalize_constraint(ShapeConstraint& constraint) {
  const double factor = 1 / norm(constraint.outputs);
  const double input_factor =
      constraint.kind == ShapeKind::slope ? 1 / norm(constraint.inputs) : factor;
  scale(constraint.outputs, factor);
  scale(constraint.inputs, input_factor);
  constraint.limit *= constraint.kind == ShapeKind::slope ? factor * input_factor : factor;
}

ConstraintSpace standardize_space(const ConstraintSpace& space, const Scaling& scaling,
                                  const std::vector<std::size_t>& varying) {
  ConstraintSpace scaled;
  for (const std::size_t j : varying) {
    scaled.box.lo.push_back((space.box.lo[j] - scaling.mean[j]) / scaling.scale[j]);
    scaled.box.hi.push_back((space.box.hi[j] - scaling.mean[j]) / scaling.scale[j]);
  }
  for (const LevelGroup& group : space.groups) {
    LevelGroup kept;
    for (const std::size_t j : group.features) {
      const auto found = std::ranges::find(varying, j);
      // No weight reads the indicator of a level without rows.
      if (found == varying.end()) kept.allows_none = true;
      if (found != varying.end()) kept.features.push_back(found - varying.begin());
    }
    if (!kept.features.empty()) scaled.groups.push_back(std::move(kept));
  }
  return scaled;
}

}  // namespace

ScaledConstraints standardize_constraints(std::span<const ShapeConstraint> constraints,
                                          const ConstraintSpace& space,
                                          std::span<const std::string> texts, const Model& model) {
  const Scaling &in = model.inputs.scaling, &out = model.outputs.scaling;
  const std::vector<std::size_t> varying = find_varying_inputs(model);
  ScaledConstraints scaled{{}, standardize_space(space, in, varying), texts};
  for (const ShapeConstraint& original : constraints) {
    ShapeConstraint constraint = original;
    const bool is_slope = original.kind == ShapeKind::slope;
    constraint.inputs.clear();
    for (const std::size_t j : varying) {
      constraint.inputs.push_back(is_slope ? original.inputs[j] / in.scale[j]
                                           : original.inputs[j] * in.scale[j]);
    }
    if (is_slope && list_nonzero_indices(constraint.inputs).size() <
                        list_nonzero_indices(original.inputs).size()) {
      continue;
    }
    for (std::size_t k = 0; k < out.scale.size(); ++k) constraint.outputs[k] *= out.scale[k];
    if (original.kind == ShapeKind::value) {
      constraint.limit -= dot(original.outputs, out.mean) + dot(original.inputs, in.mean);
    }
    normalize_constraint(constraint);
    scaled.list.push_back(std::move(constraint));
  }
  return scaled;
}

std::vector<CoupledOutputs> partition_by_outputs(std::span<const ShapeConstraint> constraints) {
  if (constraints.empty()) return {};
  std::vector<std::size_t> labels(constraints[0].outputs.size());
  std::iota(labels.begin(), labels.end(), 0);
  for (const ShapeConstraint& constraint : constraints) {
    const std::vector<std::size_t> outputs = list_nonzero_indices(constraint.outputs);
    for (const std::size_t k : outputs) {
      const std::size_t old_label = labels[k], new_label = labels[outputs[0]];
      std::ranges::replace(labels, old_label, new_label);
    }
  }
  std::vector<CoupledOutputs> parts(labels.size());
  for (std::size_t k = 0; k < labels.size(); ++k) parts[labels[k]].outputs.push_back(k);
  for (std::size_t c = 0; c < constraints.size(); ++c) {
    CoupledOutputs& part = parts[labels[list_nonzero_indices(constraints[c].outputs)[0]]];
    part.constraints.push_back(constraints[c]);
    part.indices.push_back(c);
  }
  std::erase_if(parts, [](const CoupledOutputs& part) { return part.constraints.empty(); });
  return parts;
}

void check_coefficient_count(std::size_t count, const CoupledOutputs& coupled,
                             std::span<const std::string> texts) {
  if (count <= limits::kConstrainedCoefficients) return;
  throw_invalid_input(
      "the constraints {} couple {} coefficients; the limit is {}, so fit a smaller model",
      quote_constraints(coupled.constraints, texts), count, limits::kConstrainedCoefficients);
}

bool forbids_jumps(std::span<const ShapeConstraint> constraints) {
  return std::ranges::any_of(constraints, [&](const ShapeConstraint& constraint) {
    const auto is_opposite_slope = [&](const ShapeConstraint& other) {
      return other.kind == ShapeKind::slope && other.inputs == constraint.inputs &&
             dot(other.outputs, constraint.outputs) < 0;
    };
    return constraint.kind == ShapeKind::curvature ||
           (constraint.kind == ShapeKind::slope &&
            std::ranges::any_of(constraints, is_opposite_slope));
  });
}

std::vector<ShapeConstraint> orthonormalize_equalities(
    std::span<const ShapeConstraint> constraints) {
  std::vector<ShapeConstraint> equalities;
  for (const ShapeConstraint& constraint : constraints) {
    if (!is_value_equality(constraint)) continue;
    ShapeConstraint remainder = remove_equality_components(constraint, equalities);
    if (max_abs(remainder.outputs) == 0) continue;
    normalize_constraint(remainder);
    equalities.push_back(std::move(remainder));
  }
  return equalities;
}

ShapeConstraint remove_equality_components(ShapeConstraint constraint,
                                           std::span<const ShapeConstraint> equalities) {
  for (const ShapeConstraint& equality : equalities) {
    const double component = dot(constraint.outputs, equality.outputs);
    add_scaled(constraint.outputs, -component, equality.outputs);
    if (constraint.kind == ShapeKind::slope) {
      constraint.limit += component * dot(equality.inputs, constraint.inputs);
    } else if (constraint.kind == ShapeKind::value) {
      add_scaled(constraint.inputs, -component, equality.inputs);
      constraint.limit -= component * equality.limit;
    }
  }
  if (norm(constraint.outputs) < kMinEqualityNorm) std::ranges::fill(constraint.outputs, 0.0);
  return constraint;
}

}  // namespace difftree::detail
