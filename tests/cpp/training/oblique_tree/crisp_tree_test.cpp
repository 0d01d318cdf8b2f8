#include <algorithm>

#include "base/vectors.hpp"
#include "linalg/cholesky.hpp"
#include "models/affine_tree.hpp"
#include "support/testing.hpp"
#include "training/oblique_tree/evaluator.hpp"
#include "training/oblique_tree/fit_crisp_tree.hpp"
#include "training/oblique_tree/leaf_fitting.hpp"

namespace difftree::detail::crisp {
namespace {

using testing::make_uniform_matrix;

// Weighted least squares with derivatives, written out row by row in double precision.
double compute_reference_leaf_error(const ScaledRows& rows, VectorView path_weights, std::size_t k,
                                    bool affine, double jacobian_weight) {
  const std::size_t q = rows.X.cols(), d = affine ? 1 + q : 1;
  Matrix normal(d, d);
  Vector right_side(d);
  double total = 0.0;
  const auto add_observation = [&](const Vector& z, double value, double weight) {
    for (std::size_t a = 0; a < d; ++a) add_scaled(normal.row(a), weight * z[a], z);
    add_scaled(right_side, weight * value, z);
    total += weight * value * value;
  };
  for (std::size_t i = 0; i < rows.size(); ++i) {
    Vector z{1.0};
    for (const double x : rows.X.row(i)) z.push_back(x);
    add_observation(z, rows.y(i, k), path_weights[i]);
    for (std::size_t j = 0; affine && j < q; ++j) {
      std::ranges::fill(z, 0.0);
      z[1 + j] = 1.0;
      add_observation(z, rows.dydx(i, k * q + j), jacobian_weight * path_weights[i]);
    }
  }
  EXPECT_TRUE(cholesky(normal));
  solve_lower(normal, right_side);
  return total - dot(right_side, right_side);
}

void expect_reference_soft_error(std::size_t row_count, std::size_t input_count) {
  Random random(1);
  const ScaledRows rows{make_uniform_matrix(row_count, input_count, random),
                        make_uniform_matrix(row_count, 2, random),
                        make_uniform_matrix(row_count, 2 * input_count, random),
                        to_vector(make_uniform_matrix(row_count, 1, random, 0.5, 1.5).values())};
  const Matrix planes = make_uniform_matrix(2, 1 + input_count, random);
  const auto compute_reference_error = [&](VectorView gates) {
    Matrix path_weights(3, row_count);
    for (std::size_t i = 0; i < row_count; ++i) {
      const auto compute_right_probability = [&](std::size_t split) {
        const VectorView gate = gates.subspan(split * (1 + input_count));
        const double t = std::clamp(gate[0] + dot(rows.X.row(i), gate.subspan(1)), -1.0, 1.0);
        return 0.5 + 0.75 * t - 0.25 * t * t * t;
      };
      path_weights(0, i) = rows.weights[i] * (1 - compute_right_probability(0));
      path_weights(1, i) =
          rows.weights[i] * compute_right_probability(0) * (1 - compute_right_probability(1));
      path_weights(2, i) =
          rows.weights[i] * compute_right_probability(0) * compute_right_probability(1);
    }
    double error = 0.0;
    for (std::size_t e = 0; e < 6; ++e) {
      error += compute_reference_leaf_error(rows, path_weights.row(e / 2), e % 2, e % 2 == 0, 0.3);
    }
    return error;
  };
  testing::for_each_target([&] {
    const TreeProblem problem(rows, {.affine_outputs = {true, false}, .jacobian_weight = 0.3});
    const ColumnMajorDataset dataset(problem, rows, row_count);
    Monitor monitor;
    Evaluator evaluator(problem, monitor);
    Node root;
    root.split(to_vector(planes.row(0)));
    root.children[1].split(to_vector(planes.row(1)));
    evaluator.evaluate_tree(root, dataset, false);
    const std::vector<float> gates(planes.values().begin(), planes.values().end());
    Vector gradient(gates.size());
    const double error = evaluator.compute_soft_error(
        root, evaluator.group_rows_by_leaf(root, dataset, gates.data()), gates.data(),
        gradient.data());
    EXPECT_NEAR(error, compute_reference_error(planes.values()), 1e-5 * error);
    testing::expect_gradient(compute_reference_error, to_vector(planes.values()), gradient, 1e-5,
                             1e-3);
  });
}

TEST(CrispTree, SoftErrorAndGradientMatchScalarReference) { expect_reference_soft_error(203, 7); }
TEST(CrispTree, SoftErrorAndGradientMatchScalarReferenceForManyInputs) {
  expect_reference_soft_error(331, 11);
}

TEST(CrispTree, ThreeLeavesRecoverJumpAndKink) {
  const auto evaluate_truth = [](VectorView x) {
    return x[0] + x[1] <= 0 ? 3.0 : std::abs(x[0] - x[1]) + x[0];
  };
  testing::for_each_target([&] {
    for (std::uint64_t seed = 0; seed < 6; ++seed) {
      SCOPED_TRACE(seed);
      Random random(seed);
      ScaledRows rows{make_uniform_matrix(600, 2, random), Matrix(600, 1), {}, {}};
      for (std::size_t i = 0; i < rows.size(); ++i) rows.y(i, 0) = evaluate_truth(rows.X.row(i));
      Monitor monitor;
      const AffineTree tree = fit_crisp_tree(rows, {.max_leaves = 3, .seed = seed}, monitor);
      EXPECT_EQ(tree.leaf_count(), 3U);
      for (const Vector& x : {Vector{-0.5, -0.2}, Vector{0.9, 0.1}, Vector{0.2, 0.7}}) {
        EXPECT_NEAR(evaluate_leaf(tree, route(tree, x), 0, x), evaluate_truth(x), 1e-3);
      }
    }
  });
}

TEST(CrispTree, LeafWithCollinearRowsInheritsParentSlope) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    // The 8 rows of the right leaf lie within 1e-3 of a line. Across it, least squares would give
    // slopes of about 50.
    Random random(seed);
    ScaledRows rows{make_uniform_matrix(108, 2, random), Matrix(108, 1), {}, {}};
    for (std::size_t i = 0; i < rows.size(); ++i) {
      rows.X(i, 0) = (i < 8 ? 1 : -1) * std::abs(rows.X(i, 0));
      if (i < 8) rows.X(i, 1) = rows.X(i, 0) + 1e-3 * rows.X(i, 1);
      rows.y(i, 0) = std::abs(rows.X(i, 0)) + rows.X(i, 1) + 0.05 * random.draw_normal();
    }
    Node root;
    root.split({0.0, 1.0, 0.0});
    Monitor monitor;
    const AffineTree tree = fit_leaves(root, rows, TreeProblem(rows, {}), 1e-6, monitor);
    EXPECT_LT(max_abs(get_leaf_slope(tree, 1, 0)), 3.0);
  }
}

}  // namespace
}  // namespace difftree::detail::crisp
