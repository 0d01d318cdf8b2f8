#include "training/constrained/tree_projection.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "certification/constraints/tree_violations.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

constexpr int kMaxTreeRoundCount = 500;
// Above the solver's tolerance, and below the verifier's.
constexpr ShapeTolerance kTreeCutTolerance{5e-12, 2e-11};
// In rows, towards each leaf's current coefficients; it determines a leaf with few rows.
constexpr double kLeafProjectionRidge = 1e-3;

double& get_leaf_coefficient(AffineTree& tree, std::size_t output, std::size_t leaf,
                             std::size_t index) {
  return index == 0 ? tree.intercepts(leaf, output)
                    : tree.slopes(leaf * tree.output_count() + output, index - 1);
}

AffineExpression express_tree_cut(const TreeViolation& violation, const CoupledOutputs& coupled,
                                  std::size_t leaf_count) {
  const std::size_t d = violation.weights.size();
  AffineExpression cut{{}, violation.constant};
  for (std::size_t c = 0; c < coupled.outputs.size(); ++c) {
    const double weight = coupled.constraints[violation.constraint].outputs[coupled.outputs[c]];
    if (weight == 0) continue;
    for (const std::size_t j : list_nonzero_indices(violation.weights)) {
      const double factor = weight * violation.weights[j];
      cut.add_term((c * leaf_count + violation.leaf) * d + j, factor);
      if (violation.other_leaf)
        cut.add_term((c * leaf_count + *violation.other_leaf) * d + j, -factor);
    }
  }
  cut.combine_terms();
  return cut;
}

[[noreturn]] void throw_infeasible_tree(const CoupledOutputs& coupled,
                                        const ScaledConstraints& constraints) {
  throw_invalid_input(
      "no model with these leaves meets the constraints {}; if the leaves of a tree are constant, "
      "use leaf_type=\"affine\"",
      quote_constraints(coupled.constraints, constraints.texts));
}

// Unknown (position * leaves + leaf) * d + index is a coefficient. False if they are inconsistent.
bool add_structural_equalities(ConstrainedLeastSquares& solver, const CoupledOutputs& coupled,
                               const TreeStructure& structure, std::size_t leaf_count,
                               std::size_t d, Monitor& monitor) {
  const std::size_t size = leaf_count * d;
  for (std::size_t c = 0; c < coupled.outputs.size(); ++c) {
    const std::size_t k = coupled.outputs[c];
    if (!structure.affine_outputs.empty() && !structure.affine_outputs[k]) {
      for (std::size_t u = 0; u < size; ++u) {
        const AffineExpression slope{{{c * size + u}, {1.0}}};
        if (u % d > 0) solver.add_equalities({&slope, 1});
      }
    }
    if (structure.continuous_outputs.empty() || !structure.continuous_outputs[k]) continue;
    for (std::vector<AffineExpression> equalities : structure.continuity) {
      for (AffineExpression& equality : equalities) {
        for (std::size_t& variable : equality.terms.variables) variable += c * size;
      }
      solver.add_equalities(equalities);
      monitor.check_cancellation();
    }
  }
  for (const ShapeConstraint& constraint : coupled.constraints) {
    for (std::size_t u = 0; is_value_equality(constraint) && u < size; ++u) {
      AffineExpression equality{{}, u % d == 0 ? -constraint.limit : constraint.inputs[u % d - 1]};
      for (std::size_t c = 0; c < coupled.outputs.size(); ++c) {
        equality.add_term(c * size + u, constraint.outputs[coupled.outputs[c]]);
      }
      if (!solver.add_equalities({&equality, 1})) return false;
    }
  }
  return true;
}

// `solver` has its objective. Overwrites the coupled outputs of `tree` with its solution.
void solve_with_tree_cuts(AffineTree& tree, const CoupledOutputs& coupled,
                          const ScaledConstraints& constraints, ConstrainedLeastSquares& solver,
                          Monitor& monitor) {
  const std::size_t d = 1 + tree.input_count();
  const std::vector<ShapeTolerance> tolerances(coupled.constraints.size(), kTreeCutTolerance);
  for (int round = 0; round < kMaxTreeRoundCount; ++round) {
    const Vector solution = solver.solution();
    for (std::size_t c = 0; c < coupled.outputs.size(); ++c) {
      for (std::size_t u = 0; u < tree.leaf_count() * d; ++u) {
        get_leaf_coefficient(tree, coupled.outputs[c], u / d, u % d) =
            solution[c * tree.leaf_count() * d + u];
      }
    }
    const auto add_cuts = [&](const Box& box) {
      for (const TreeViolation& violation :
           find_tree_violations(tree, coupled.constraints, tolerances, box, monitor)) {
        solver.add_inequality(express_tree_cut(violation, coupled, tree.leaf_count()));
      }
      return true;
    };
    if (tree.split_count() > 0) constraints.space.for_each_combination(add_cuts);
    // A single leaf needs only its worst combination of levels.
    for (std::size_t c = 0; tree.split_count() == 0 && c < coupled.constraints.size(); ++c) {
      const ShapeConstraint& constraint = coupled.constraints[c];
      if (constraint.kind == ShapeKind::curvature) continue;
      Vector slope = constraint.inputs;
      for (const std::size_t k : coupled.outputs) {
        add_scaled(slope, constraint.outputs[k], get_leaf_slope(tree, 0, k));
      }
      const bool is_slope = constraint.kind == ShapeKind::slope;
      Vector weights = is_slope ? constraint.inputs : constraints.space.find_maximizer(slope);
      const double constant = (is_slope ? 0.0 : dot(constraint.inputs, weights)) - constraint.limit;
      weights.insert(weights.begin(), is_slope ? 0.0 : 1.0);
      solver.add_inequality(
          express_tree_cut({{}, c, 0, std::nullopt, weights, constant}, coupled, 1));
    }
    if (!solver.solve(monitor)) throw_infeasible_tree(coupled, constraints);
    if (solver.solution() == solution) return;
  }
}

}  // namespace

Matrix compute_leaf_grams(const AffineTree& tree, const ScaledRows& rows) {
  const std::size_t d = 1 + tree.input_count();
  Matrix grams(tree.leaf_count() * d, d);
  Vector z(d, 1.0);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::ranges::copy(rows.X.row(i), z.begin() + 1);
    const std::size_t first = route(tree, rows.X.row(i)) * d;
    for (std::size_t j = 0; j < d; ++j)
      add_scaled(grams.row(first + j), rows.get_weight(i) * z[j], z);
  }
  return grams;
}

void project_tree(AffineTree& tree, const ScaledRows& rows, const ScaledConstraints& constraints,
                  const TreeStructure& structure, Monitor& monitor) {
  const std::size_t d = 1 + tree.input_count(), size = tree.leaf_count() * d;
  Matrix grams = compute_leaf_grams(tree, rows);
  for (std::size_t u = 0; u < size; ++u) grams(u, u % d) += kLeafProjectionRidge;
  for (const CoupledOutputs& coupled : partition_by_outputs(constraints.list)) {
    const std::size_t count = coupled.outputs.size() * size;
    check_coefficient_count(count, coupled, constraints.texts);
    ConstrainedLeastSquares solver(count);
    if (!add_structural_equalities(solver, coupled, structure, tree.leaf_count(), d, monitor)) {
      throw_infeasible_tree(coupled, constraints);
    }
    Matrix blocks;
    Vector right_side(count);
    for (std::size_t u = 0; u < count; ++u) {
      blocks.append_row(grams.row(u % size));
      add_scaled(VectorSpan(right_side).subspan(u - u % d, d),
                 get_leaf_coefficient(tree, coupled.outputs[u / size], u % size / d, u % d),
                 grams.row(u % size));
    }
    solver.factorize(std::move(blocks));
    solver.set_right_side(right_side);
    solve_with_tree_cuts(tree, coupled, constraints, solver, monitor);
  }
}

}  // namespace difftree::detail
