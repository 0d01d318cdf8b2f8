#include "training/hardening/continuity_constraints.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "geometry/facets.hpp"
#include "linalg/ridge.hpp"
#include "models/affine_tree.hpp"
#include "training/constrained/tree_projection.hpp"

// An output's unknowns are the concatenated leaf models, each of d = 1 + q coefficients with the
// offset first.

namespace difftree::detail::hardening {
namespace {

constexpr double kMinSharedFacetRadius = 1e-10;

struct SharedFacet {
  std::size_t left;   // The index of the left leaf's first unknown.
  std::size_t right;  // The same for the right leaf.
  Vector plane;       // Of norm 1.

  void compute_mismatch(VectorView unknowns, VectorSpan result) const {
    for (std::size_t j = 0; j < plane.size(); ++j) {
      result[j] = unknowns[left + j] - unknowns[right + j];
    }
    add_scaled(result, -dot(result, plane), plane);
  }
};

std::vector<SharedFacet> find_shared_facets(const AffineTree& tree, const Box& box,
                                            Monitor& monitor) {
  const std::size_t d = 1 + tree.input_count();
  std::vector<SharedFacet> shared_facets;
  for (const Facet& facet :
       find_facets(tree, box, Vector(d - 1, 1.0), kMinSharedFacetRadius, monitor)) {
    Vector plane{-tree.thresholds[facet.split]};
    for (const double weight : tree.normals.row(facet.split)) plane.push_back(weight);
    scale(plane, 1 / norm(plane));
    shared_facets.push_back({facet.left * d, facet.right * d, std::move(plane)});
  }
  return shared_facets;
}

// The components of the facet's mismatch.
std::vector<AffineExpression> express_mismatch(const SharedFacet& facet) {
  const std::size_t d = facet.plane.size();
  std::vector<AffineExpression> components(d);
  for (std::size_t e = 0; e < d * d; ++e) {
    const double weight = (e / d == e % d ? 1.0 : 0.0) - facet.plane[e / d] * facet.plane[e % d];
    components[e / d].add_term(facet.left + e % d, weight);
    components[e / d].add_term(facet.right + e % d, -weight);
  }
  return components;
}

// The normal equations without the continuity terms.
struct LeafEquations {
  Matrix blocks;       // (unknowns, d): one symmetric block for each leaf.
  Matrix right_sides;  // (outputs, unknowns)
};

LeafEquations build_leaf_equations(const AffineTree& tree, const ScaledRows& rows,
                                   const ContinuityOptions& options) {
  const std::size_t q = tree.input_count(), d = 1 + q, size = tree.leaf_count() * d;
  const double jacobian_weight = rows.dydx.empty() ? 0.0 : options.jacobian_weight;
  LeafEquations equations{compute_leaf_grams(tree, rows), Matrix(options.outputs.size(), size)};
  Vector z(d, 1.0);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::ranges::copy(rows.X.row(i), z.begin() + 1);
    const std::size_t first = route(tree, rows.X.row(i)) * d;
    const double weight = rows.get_weight(i);
    for (std::size_t j = 1; j < d; ++j) equations.blocks(first + j, j) += weight * jacobian_weight;
    for (std::size_t c = 0; c < options.outputs.size(); ++c) {
      const auto k = static_cast<std::size_t>(options.outputs[c]);
      const VectorSpan right_side = equations.right_sides.row(c).subspan(first, d);
      add_scaled(right_side, weight * rows.y(i, k), z);
      if (jacobian_weight == 0) continue;
      add_scaled(right_side.subspan(1), weight * jacobian_weight, rows.dydx.row(i).subspan(k * q));
    }
  }
  for (std::size_t u = 0; u < size; ++u) {
    const double ridge = std::max(options.ridge, 1e-12 * (1 + equations.blocks(u, u % d)));
    equations.blocks(u, u % d) += ridge;
    for (std::size_t c = 0; c < options.outputs.size(); ++c) {
      const auto k = static_cast<std::size_t>(options.outputs[c]);
      equations.right_sides(c, u) +=
          ridge *
          (u % d == 0 ? tree.intercepts(u / d, k) : get_leaf_slope(tree, u / d, k)[u % d - 1]);
    }
  }
  return equations;
}

// `normal` is positive definite up to round-off.
Matrix solve_normal_equations(Matrix normal, Matrix right_sides) {
  std::optional<Matrix> solution = solve_ridge(std::move(normal), {}, std::move(right_sides));
  if (!solution)
    throw_invalid_input("continuous: the normal equations of the leaves are not finite");
  return std::move(*solution);
}

Matrix solve_exactly(const LeafEquations& equations, const std::vector<SharedFacet>& shared_facets,
                     Monitor& monitor) {
  ConstrainedLeastSquares solver(equations.blocks.rows());
  for (const SharedFacet& shared_facet : shared_facets) {
    solver.add_equalities(express_mismatch(shared_facet));
    monitor.check_cancellation();
  }
  solver.factorize(equations.blocks);
  Matrix solutions;
  for (std::size_t c = 0; c < equations.right_sides.rows(); ++c) {
    solver.set_right_side(equations.right_sides.row(c));
    solutions.append_row(solver.solution());
  }
  return solutions;
}

Matrix solve_with_penalty(LeafEquations equations, const std::vector<SharedFacet>& shared_facets,
                          double weight) {
  const std::size_t size = equations.blocks.rows(), d = equations.blocks.cols();
  Matrix normal(size, size);
  for (std::size_t u = 0; u < size; ++u) {
    std::ranges::copy(equations.blocks.row(u), &normal(u, u - u % d));
  }
  for (const SharedFacet& shared_facet : shared_facets) {
    for (std::size_t e = 0; e < d * d; ++e) {
      const std::size_t a = e / d, b = e % d;
      const double term =
          weight * ((a == b ? 1.0 : 0.0) - shared_facet.plane[a] * shared_facet.plane[b]);
      normal(shared_facet.left + a, shared_facet.left + b) += term;
      normal(shared_facet.right + a, shared_facet.right + b) += term;
      normal(shared_facet.left + a, shared_facet.right + b) -= term;
      normal(shared_facet.right + a, shared_facet.left + b) -= term;
    }
  }
  return solve_normal_equations(std::move(normal), std::move(equations.right_sides));
}

}  // namespace

std::vector<std::vector<AffineExpression>> list_continuity_equalities(const AffineTree& tree,
                                                                      const Box& box,
                                                                      Monitor& monitor) {
  std::vector<std::vector<AffineExpression>> equalities;
  if (tree.split_count() == 0) return equalities;
  for (const SharedFacet& shared_facet : find_shared_facets(tree, box, monitor)) {
    equalities.push_back(express_mismatch(shared_facet));
  }
  return equalities;
}

double enforce_continuity(AffineTree& tree, const ScaledRows& rows,
                          const ContinuityOptions& options, Monitor& monitor) {
  if (tree.split_count() == 0 || options.outputs.empty()) return 0.0;
  const std::size_t d = 1 + tree.input_count(), m = tree.output_count();
  const std::vector<SharedFacet> shared_facets = find_shared_facets(tree, options.box, monitor);
  const LeafEquations equations = build_leaf_equations(tree, rows, options);
  // Above this weight the rows' terms are lost in the penalty's round-off, so it is treated as
  // exact.
  const bool exact = !options.weight || *options.weight > 1e9 * rows.size();
  const Matrix solution = exact ? solve_exactly(equations, shared_facets, monitor)
                                : solve_with_penalty(equations, shared_facets, *options.weight);
  double penalty = 0.0;
  Vector mismatch(d);
  for (std::size_t c = 0; c < options.outputs.size(); ++c) {
    const auto k = static_cast<std::size_t>(options.outputs[c]);
    for (std::size_t leaf = 0; leaf < tree.leaf_count(); ++leaf) {
      tree.intercepts(leaf, k) = solution(c, leaf * d);
      std::ranges::copy(solution.row(c).subspan(leaf * d + 1, d - 1),
                        tree.slopes.row(leaf * m + k).begin());
    }
    for (const SharedFacet& shared_facet : shared_facets) {
      shared_facet.compute_mismatch(solution.row(c), mismatch);
      penalty += dot(mismatch, mismatch);
    }
  }
  return exact ? 0.0 : *options.weight * penalty;
}

}  // namespace difftree::detail::hardening
