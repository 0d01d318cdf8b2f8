#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/vectors.hpp"
#include "linalg/eigendecomposition.hpp"
#include "linalg/gauss_newton_factor.hpp"
#include "linalg/products.hpp"
#include "linalg/ridge.hpp"
#include "support/testing.hpp"

namespace difftree::detail {
namespace {

using testing::for_each_target;
using testing::make_uniform_matrix;

TEST(LinearAlgebra, CholeskySolvesAndRejectsIndefiniteMatrices) {
  for_each_target([] {
    Random random(3);
    for (const std::size_t n : {1, 8, 21}) {
      const Matrix root = make_uniform_matrix(n, n + 5, random),
                   x = make_uniform_matrix(n, 1, random);
      Matrix A = multiply(root, MatrixView(root).transposed());
      Matrix b = multiply(A, x), L = A;
      ASSERT_TRUE(cholesky(L));
      cholesky_solve(L, b.values());
      for (std::size_t i = 0; i < n; ++i) EXPECT_NEAR(b(i, 0), x(i, 0), 1e-10);
      A(n - 1, n - 1) = -1;
      EXPECT_FALSE(cholesky(A));
    }
  });
}

TEST(LinearAlgebra, SinglePrecisionFactorMatchesDoublePrecision) {
  for_each_target([] {
    Random random(4);
    Monitor monitor({.threads = 3});
    for (const std::size_t n : {1, 16, 21, 200}) {
      const Matrix root = make_uniform_matrix(n, 2 * n, random);
      Matrix L = multiply(root, MatrixView(root).transposed());
      GaussNewtonFactor factor(&monitor);
      ASSERT_EQ(factor.factorize(L, 0.0), 0.0);
      ASSERT_TRUE(cholesky(L));
      Vector solution = to_vector(root.row(0).first(n)), expected = solution;
      factor.solve(solution);
      cholesky_solve(L, expected);
      const Vector diagonal = factor.compute_inverse_diagonal();
      const Matrix inverse_root = factor.compute_inverse_root();
      const Matrix expected_root = invert_transposed(L, &monitor);
      for (std::size_t i = 0; i < n; ++i) {
        EXPECT_NEAR(solution[i], expected[i], 1e-3 * max_abs(expected));
        EXPECT_NEAR(diagonal[i], square(norm(expected_root.row(i))), 1e-3 * diagonal[i]);
        EXPECT_NEAR(inverse_root(0, i), expected_root(0, i), 1e-3 * expected_root(0, 0));
      }
    }
  });
}

TEST(LinearAlgebra, CholeskyInWidePanelsMatchesAClosedForm) {
  // The covariance of an autoregression, whose factor holds its response to each shock.
  constexpr std::size_t kSize = 775;
  constexpr double kDecay = 0.999;
  Vector powers(kSize, 1.0);
  for (std::size_t lag = 1; lag < kSize; ++lag) powers[lag] = kDecay * powers[lag - 1];
  Matrix A(kSize, kSize);
  for (std::size_t i = 0; i < kSize; ++i) std::copy_n(powers.rend() - i - 1, i + 1, &A(i, 0));
  ASSERT_TRUE(cholesky(A));
  double max_error = 0.0;
  for (std::size_t i = 0; i < kSize; ++i) {
    for (std::size_t j = 0; j < kSize; ++j) {
      const double shock = j == 0 ? 1.0 : std::sqrt(1 - kDecay * kDecay);
      max_error = std::max(max_error, std::abs(A(i, j) - (j <= i ? shock * powers[i - j] : 0.0)));
    }
  }
  EXPECT_LT(max_error, 1e-11);
}

TEST(LinearAlgebra, SpectralNormOfAKnownMatrix) {
  EXPECT_NEAR(compute_spectral_norm(Matrix{{3, 0}, {4, 5}}), std::sqrt(45.0), 1e-14);
}

TEST(LinearAlgebra, JitterIsAddedOnlyWhenNeeded) {
  const JitteredCholesky definite = factorize_with_jitter(Matrix{{4, 0}, {2, 5}});
  EXPECT_EQ(definite.jitter, 0.0);
  EXPECT_EQ(definite.factor, (Matrix{{2, 0}, {1, 2}}));

  const Matrix indefinite{{100, 0}, {105, 100}};  // Eigenvalues 205 and -5.
  EXPECT_NEAR(factorize_with_jitter(indefinite).jitter, 0.1, 1e-12);
  EXPECT_NEAR(
      factorize_with_jitter(indefinite, {.maximum = 100, .scale = JitterScale::absolute}).jitter,
      10, 1e-9);
  EXPECT_FALSE(factorize_with_jitter(indefinite, {.maximum = 0.01}).succeeded());
  EXPECT_FALSE(factorize_with_jitter(Matrix{{std::nan("")}}).succeeded());
}

TEST(LinearAlgebra, SolveRidgeSolvesEachRightSide) {
  const auto solutions = solve_ridge(Matrix{{1, 0}, {1, 1}}, Vector{1, 2}, Matrix{{3, 4}, {2, 1}});
  ASSERT_TRUE(solutions);
  const Vector expected{1, 1, 1, 0};
  for (std::size_t e = 0; e < 4; ++e) EXPECT_NEAR(solutions->data()[e], expected[e], 1e-14);
  EXPECT_FALSE(solve_ridge(Matrix{{-1}}, {}, Matrix{{1}}));
}

// Checks the order of the values, V V^T = I and A V^T = V^T diag(values).
void expect_valid_decomposition(const Matrix& A) {
  const std::size_t n = A.rows();
  const SymmetricEigen eigen = decompose_symmetric(A);
  EXPECT_TRUE(std::ranges::is_sorted(eigen.values));
  Matrix gram = multiply(eigen.vectors, MatrixView(eigen.vectors).transposed());
  add_scaled(gram.values(), -1.0, identity(n).values());
  Matrix residuals = multiply(eigen.vectors, A);
  for (std::size_t i = 0; i < n; ++i)
    add_scaled(residuals.row(i), -eigen.values[i], eigen.vectors.row(i));
  EXPECT_LE(max_abs(gram.values()), 8 * n * kEpsilon);
  EXPECT_LE(max_abs(residuals.values()), 8 * n * kEpsilon * max_abs(eigen.values));
}

TEST(LinearAlgebra, EigendecompositionHandlesRankDeficientGradedAndExtremeMatrices) {
  Random random(5);
  for (const std::size_t n : {1, 2, 3, 7, 40}) {
    for (const double magnitude : {0.0, 1e-200, 1.0, 1e200}) {
      for (const std::size_t rank : {std::size_t{1}, n}) {
        const Matrix root = make_uniform_matrix(n, rank, random);
        Matrix A = multiply(root, MatrixView(root).transposed());
        scale(A.values(), magnitude);
        expect_valid_decomposition(A);
        for (std::size_t e = 0; e < A.size(); ++e) A.data()[e] *= std::pow(0.01, e / n + e % n);
        expect_valid_decomposition(A);
        for (std::size_t i = 0; i < n; ++i) A(i, i) = 0;
        expect_valid_decomposition(A);
      }
    }
    expect_valid_decomposition(identity(n));
  }
  EXPECT_TRUE(std::isnan(decompose_symmetric(Matrix{{1, 0}, {kInfinity, 1}}).values[0]));
}

TEST(LinearAlgebra, EigenvaluesOfSecondDifferenceMatrixMatchClosedForm) {
  constexpr std::size_t kSize = 30;
  Matrix lower(kSize, kSize);
  for (std::size_t i = 0; i < kSize; ++i) lower(i, i) = 2;
  for (std::size_t i = 1; i < kSize; ++i) lower(i, i - 1) = -1;
  const Vector values = decompose_symmetric(lower).values;
  for (std::size_t i = 0; i < kSize; ++i) {
    EXPECT_NEAR(values[i], 2 - 2 * std::cos(std::numbers::pi * (i + 1) / (kSize + 1)), 1e-14);
  }
}

}  // namespace
}  // namespace difftree::detail
