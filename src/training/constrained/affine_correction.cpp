#include "training/constrained/affine_correction.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "linalg/products.hpp"
#include "solvers/constrained_least_squares.hpp"

namespace difftree::detail {
namespace {

constexpr int kMaxVertexRoundCount = 1'000;
constexpr int kConsistencyVertexCount = 256;

// The corrected excess of a value or slope constraint is at most
//     excess + gain * (excess + limit - inputs . x) + outputs . g(x),
// without the term in x for a slope. Entry 0 of the result is the constant term in x, and entry
// 1 + j is the coefficient of x[j].
std::vector<AffineExpression> express_corrected_excess(const ShapeConstraint& constraint,
                                                       double excess,
                                                       std::span<const std::size_t> outputs) {
  const std::size_t d = 1 + constraint.inputs.size();
  const bool is_slope = constraint.kind == ShapeKind::slope;
  std::vector<AffineExpression> terms(is_slope ? 1 : d);
  terms[0] = {{{0}, {excess + constraint.limit}}, excess};
  for (std::size_t j = 0; j < d; ++j) {
    if (!is_slope && j > 0) terms[j].add_term(0, -constraint.inputs[j - 1]);
    const double factor = !is_slope ? 1.0 : j == 0 ? 0.0 : constraint.inputs[j - 1];
    for (std::size_t c = 0; c < outputs.size(); ++c) {
      const double weight = factor * constraint.outputs[outputs[c]];
      if (weight != 0) terms[is_slope ? 0 : j].add_term(1 + c * d + j, weight);
    }
  }
  return terms;
}

// `solver` may have equalities already.
bool generate_vertex_cuts(ConstrainedLeastSquares& solver, const CoupledOutputs& coupled,
                          VectorView excesses, const ConstraintSpace& space, Matrix gram,
                          VectorView right_side, Monitor& monitor) {
  std::vector<std::vector<AffineExpression>> inequalities{{{{{0}, {-1.0}}, -1.0}}};
  for (std::size_t c = 0; c < coupled.constraints.size(); ++c) {
    const ShapeConstraint& constraint = coupled.constraints[c];
    if (constraint.kind == ShapeKind::curvature) continue;
    auto terms = express_corrected_excess(constraint, excesses[c], coupled.outputs);
    if (!is_value_equality(constraint)) {
      inequalities.push_back(std::move(terms));
    } else if (!solver.add_equalities(terms)) {
      return false;
    }
  }
  solver.factorize(std::move(gram));
  solver.set_right_side(right_side);
  for (int round = 0; round < kMaxVertexRoundCount; ++round) {
    const Vector previous = solver.solution();
    for (const std::vector<AffineExpression>& terms : inequalities) {
      Vector slope(space.box.lo.size());
      for (std::size_t j = 1; j < terms.size(); ++j) slope[j - 1] = terms[j].evaluate(previous);
      const Vector vertex = space.find_maximizer(slope);
      AffineExpression cut = terms[0];
      for (std::size_t j = 1; j < terms.size(); ++j) cut.add_scaled(vertex[j - 1], terms[j]);
      if (cut.evaluate(previous) > 0) solver.add_inequality(std::move(cut));
    }
    if (!solver.solve(monitor)) return false;
    if (solver.solution() == previous) return true;
  }
  return false;
}

bool has_affine_solution(const CoupledOutputs& coupled, const ConstraintSpace& space,
                         Monitor& monitor) {
  const std::size_t count = 1 + coupled.outputs.size() * (1 + space.box.lo.size());
  ConstrainedLeastSquares solver(count);
  const AffineExpression gain_plus_one{{{0}, {1.0}}, 1.0};
  solver.add_equalities({&gain_plus_one, 1});
  return generate_vertex_cuts(solver, coupled, Vector(coupled.constraints.size()), space,
                              Matrix(count, 1, 1.0), Vector(count), monitor);
}

// Whether some outputs satisfy the constraints, which are all on values, at vertices of the box.
// The inputs at which they do form a convex set.
bool has_pointwise_solution(const CoupledOutputs& coupled, const ConstraintSpace& space,
                            Monitor& monitor) {
  const std::size_t m = coupled.outputs.size();
  ConstrainedLeastSquares solver(m);
  solver.factorize(Matrix(m, 1, 1.0));
  Random random(0);
  for (int sample = 0; sample < kConsistencyVertexCount; ++sample) {
    const Vector x = space.draw_point(random, 1.0);
    solver.set_right_side(Vector(m));
    for (const ShapeConstraint& constraint : coupled.constraints) {
      AffineExpression row{{}, dot(constraint.inputs, x) - constraint.limit};
      for (std::size_t c = 0; c < m; ++c) row.add_term(c, constraint.outputs[coupled.outputs[c]]);
      solver.add_inequality(std::move(row));
    }
    if (!solver.solve(monitor)) return false;
  }
  return true;
}

bool is_contradictory(const CoupledOutputs& coupled, const ConstraintSpace& space,
                      Monitor& monitor) {
  if (has_affine_solution(coupled, space, monitor)) return false;
  CoupledOutputs values = coupled;
  std::erase_if(values.constraints, [](const ShapeConstraint& constraint) {
    return constraint.kind != ShapeKind::value;
  });
  // Bounds such as the McCormick envelope of a product admit only functions with kinks.
  return has_affine_solution(values, space, monitor) ||
         !has_pointwise_solution(values, space, monitor);
}

}  // namespace

std::optional<Vector> solve_affine_correction(const CoupledOutputs& coupled, VectorView excesses,
                                              const ConstraintSpace& space, Matrix gram,
                                              VectorView right_side, Monitor& monitor) {
  ConstrainedLeastSquares solver(right_side.size());
  if (!generate_vertex_cuts(solver, coupled, excesses, space, std::move(gram), right_side,
                            monitor)) {
    return std::nullopt;
  }
  return solver.solution();
}

void check_consistency(const ScaledConstraints& constraints, Monitor& monitor) {
  for (CoupledOutputs& coupled : partition_by_outputs(constraints.list)) {
    check_coefficient_count(coupled.outputs.size() * (1 + constraints.space.box.lo.size()), coupled,
                            constraints.texts);
    if (!is_contradictory(coupled, constraints.space, monitor)) continue;
    for (std::size_t source = 0; source < constraints.texts.size(); ++source) {
      CoupledOutputs others = coupled;
      const auto is_removed = [&](const ShapeConstraint& side) { return side.source == source; };
      const bool is_equality = std::ranges::any_of(coupled.constraints, [&](const auto& side) {
        return is_removed(side) && side.is_equality;
      });
      if (std::erase_if(others.constraints, is_removed) == 0) continue;
      // The opposite side of an equality may come from another text.
      for (ShapeConstraint& side : others.constraints) side.is_equality &= !is_equality;
      if (is_contradictory(others, constraints.space, monitor)) coupled = std::move(others);
    }
    throw_invalid_input(
        "constraints contradict each other in the training box, which combines the ranges of all "
        "inputs; "
        "the conflict may be at a corner of it, even if every row obeys them: {}",
        quote_constraints(coupled.constraints, constraints.texts));
  }
}

}  // namespace difftree::detail
