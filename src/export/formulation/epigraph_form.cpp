#include "export/formulation/epigraph_form.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "certification/constraints/verifier.hpp"
#include "export/formulation/model_components.hpp"
#include "geometry/leaf_cells.hpp"
#include "models/affine_tree.hpp"
#include "relaxation/max_decomposition.hpp"

namespace difftree::detail {
namespace {

// For each output, the ranges of its derivatives with respect to the hidden units.
std::vector<Box> bound_unit_effects(const ReluNetwork& network) {
  const FlatNetwork flat(network);
  const MaxDecomposition decomposition(flat);
  std::vector<Box> effects;
  effects.reserve(flat.outputs.size());
  for (const AffineFormView& output : flat.outputs)
    effects.push_back(decomposition.bound_adjoints(output));
  return effects;
}

double classify_unit_effects(const Box& effects) {
  const bool can_raise = std::ranges::any_of(effects.hi, [](double hi) { return hi > 0; });
  const bool can_lower = std::ranges::any_of(effects.lo, [](double lo) { return lo < 0; });
  return (can_raise ? 1.0 : 0.0) - (can_lower ? 1.0 : 0.0);
}

}  // namespace

Vector find_output_curvatures(const Model& model, const Box& box, Monitor& monitor) {
  Vector curvatures(model.output_count());
  if (const ReluNetwork* network = find_complete_network(model)) {
    std::ranges::transform(bound_unit_effects(*network), curvatures.begin(), classify_unit_effects);
    return curvatures;
  }
  if (model.get_tree() == nullptr || has_bands(model)) return curvatures;
  const std::string text;
  for (std::size_t k = 0; k < curvatures.size(); ++k) {
    for (const double sign : {-1.0, 1.0}) {
      ShapeConstraint constraint{ShapeKind::curvature, Vector(curvatures.size()),
                                 Vector(box.lo.size())};
      constraint.outputs[k] = sign;
      const Verification result = verify_shape_constraints(model, {&constraint, 1}, {&text, 1},
                                                           {box, {}}, Deadline(), monitor);
      if (result.status == VerifyStatus::holds) curvatures[k] = sign;
    }
    if (curvatures[k] == 0) return Vector(curvatures.size());
  }
  return curvatures;
}

bool allows_epigraph(const LinearProblem& problem, VectorView curvatures) {
  // Whether relaxing the outputs cannot increase sign * expression.
  const auto is_unaffected = [&](const AffineExpression& expression, double sign) {
    for (std::size_t t = 0; t < expression.term_count(); ++t) {
      const std::size_t variable = expression.terms.variables[t];
      if (variable < problem.input_count()) continue;
      const std::size_t k = variable - problem.input_count();
      if (k < curvatures.size() && sign * expression.terms.coefficients[t] * curvatures[k] > 0) {
        return false;
      }
    }
    return true;
  };
  return max_abs(curvatures) > 0 && problem.nonlinear_terms.empty() &&
         is_unaffected(problem.objective, problem.get_sign()) &&
         std::ranges::all_of(problem.constraints, [&](const LinearConstraint& constraint) {
           return (std::isinf(constraint.lo) || is_unaffected(constraint.expression, 1.0)) &&
                  (std::isinf(constraint.hi) || is_unaffected(constraint.expression, -1.0));
         });
}

std::vector<bool> find_relaxable_units(const ReluNetwork& network) {
  std::vector<bool> is_relaxable(network.hidden_units(), true);
  for (const Box& effects : bound_unit_effects(network)) {
    if (classify_unit_effects(effects) != 0) continue;
    for (std::size_t unit = 0; unit < is_relaxable.size(); ++unit) {
      if (effects.lo[unit] != 0 || effects.hi[unit] != 0) is_relaxable[unit] = false;
    }
  }
  return is_relaxable;
}

void add_tree_epigraph(const AffineTree& tree, const SearchSpace& space, VectorView curvatures,
                       FormulationBuilder& builder, Monitor& monitor) {
  using Purpose = Formulation::Purpose;
  builder.add_input_rows(Purpose::domain, to_unit_coordinates(space.cuts, space.box));
  const SearchSpace box{space.box, {}, {}};
  std::vector<LeafCell> cells =
      enumerate_leaf_cells(tree, box, compute_half_widths(box.box), monitor);
  std::erase_if(cells, [](const LeafCell& cell) { return cell.flat; });
  const std::vector<Box> ranges = compute_output_ranges(tree, box, cells, monitor);
  for (std::size_t k = 0; k < curvatures.size(); ++k) {
    double lo = kInfinity, hi = -kInfinity;
    for (const Box& range : ranges) {
      lo = std::min(lo, range.lo[k]);
      hi = std::max(hi, range.hi[k]);
    }
    builder.add_output(lo, hi, false);
    const double width = builder.get_output_width(k);
    for (const LeafCell& cell : cells) {
      UnitForm form(get_leaf_slope(tree, cell.leaf, k), tree.intercepts(cell.leaf, k), space.box);
      scale(form.slopes, curvatures[k] / width);
      AffineExpression row = builder.make_input_expression(form.slopes);
      row.constant += curvatures[k] *
                      static_cast<double>((form.constant - builder.get_output_origin(k)) / width);
      add_entry(row, -curvatures[k], builder.output(k));
      builder.add_row(Purpose::output, std::move(row), -kInfinity, 0);
    }
  }
}

}  // namespace difftree::detail
