#include "training/oblique_tree/subspace.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/products.hpp"
#include "models/affine_tree.hpp"
#include "training/distillation/synthetic_samples.hpp"
#include "training/oblique_tree/leaf_fitting.hpp"

namespace difftree::detail::crisp {
namespace {

constexpr std::size_t kMaxScreenedRowCount = 20'000;

// The inputs by descending correlation with the residuals. Squares reveal interactions.
std::vector<std::size_t> rank_inputs(const Matrix& X, const Matrix& residuals) {
  const std::size_t n = std::min(X.rows(), kMaxScreenedRowCount);
  const Matrix outputs = normalize_values_and_squares(MatrixView(residuals).slice_rows(0, n));
  const Matrix correlations = multiply(normalize_values_and_squares(MatrixView(X).slice_rows(0, n)),
                                       MatrixView(outputs).transposed());
  Vector scores(X.cols());
  for (std::size_t row = 0; row < correlations.rows(); ++row) {
    scores[row / 2] += dot(correlations.row(row), correlations.row(row));
  }
  std::vector<std::size_t> order(X.cols());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t j) { return std::pair(-scores[j], j); });
  return order;
}

// The rows with the tree's values and slopes subtracted.
ScaledRows subtract_tree(const ScaledRows& rows, const AffineTree& tree) {
  ScaledRows residual_rows{rows.X, compute_tree_residuals(tree, rows), rows.dydx, rows.weights};
  const std::size_t size = rows.dydx.cols();
  for (std::size_t i = 0; i < rows.dydx.rows(); ++i) {
    add_scaled(residual_rows.dydx.row(i), -1.0,
               tree.slopes.values().subspan(route(tree, rows.X.row(i)) * size, size));
  }
  return residual_rows;
}

void add_trend(AffineTree& tree, const AffineTree& trend) {
  for (std::size_t row = 0; row < tree.slopes.rows(); ++row) {
    const std::size_t k = row % tree.output_count();
    add_scaled(tree.slopes.row(row), 1.0, trend.slopes.row(k));
    tree.intercepts.data()[row] += trend.intercepts(0, k);
  }
}

}  // namespace

Subspace::Subspace(const ScaledRows& rows, const Node& initial, const CrispTreeOptions& options,
                   Monitor& monitor)
    : original_(rows), options_(options), monitor_(monitor) {
  const std::size_t n = rows.size(), q = rows.X.cols(), m = rows.y.cols();
  trend_ = fit_trend(rows);
  projected_ = subtract_tree(rows, trend_);
  visit_splits(initial, [&](const Node& split) {
    add_direction({split.plane.begin() + 1, split.plane.end()});
  });
  for (const std::size_t j : rank_inputs(rows.X, projected_.y)) {
    Vector axis(q);
    axis[j] = 1.0;
    add_direction(std::move(axis));
  }
  const MatrixView projection = MatrixView(basis_).transposed();
  projected_.X = multiply(rows.X, projection);
  if (rows.dydx.empty()) return;
  const Matrix slopes = multiply(MatrixView(projected_.dydx.data(), n * m, q), projection);
  projected_.dydx = Matrix(n, m * basis_.rows(), to_vector(slopes.values()));
}

AffineTree Subspace::fit_trend(const ScaledRows& rows) const {
  const TreeProblem problem(rows, options_);
  // With fewer rows the trend would interpolate them, and hide the relevant inputs.
  if (rows.size() * problem.observations_per_row() > 1.2 * problem.inputs) {
    return fit_leaves({}, rows, problem, options_.ridge, monitor_);
  }
  return {.slopes = Matrix(problem.outputs, problem.inputs),
          .intercepts = Matrix(1, problem.outputs)};
}

void Subspace::add_direction(Vector direction) {
  if (basis_.rows() == options_.search.max_input_count) return;
  const double length = norm(direction);
  for (int pass = 0; pass < 2; ++pass) {
    for (std::size_t b = 0; b < basis_.rows(); ++b) {
      add_scaled(direction, -dot(direction, basis_.row(b)), basis_.row(b));
    }
  }
  if (!(norm(direction) > 1e-9 * length)) return;
  scale(direction, 1 / norm(direction));
  basis_.append_row(direction);
}

void Subspace::project_splits(Node& root) const {
  visit_splits(root, [&](Node& split) {
    Vector plane{split.plane[0]};
    for (std::size_t b = 0; b < basis_.rows(); ++b) {
      plane.push_back(dot(basis_.row(b), VectorView(split.plane).subspan(1)));
    }
    split.plane = std::move(plane);
  });
}

AffineTree Subspace::lift_tree(AffineTree tree) const {
  tree.normals = multiply(tree.normals, basis_);
  tree.slopes = multiply(tree.slopes, basis_);
  add_trend(tree, trend_);
  // One backfitting step: to the first trend, all that the tree explains was noise.
  add_trend(tree, fit_trend(subtract_tree(original_, tree)));
  return tree;
}

}  // namespace difftree::detail::crisp
