#include "training/distillation/gaussian_process.hpp"

#include <limits>

#include "base/vectors.hpp"
#include "linalg/cholesky.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using detail::CovarianceFunction;
using detail::GaussianProcess;
using detail::KernelParameters;
using detail::PosteriorMoments;
using detail::ScaledRows;

TEST(GaussianProcess, LikelihoodGradientMatchesFiniteDifferences) {
  detail::Random random(3);
  const ScaledRows rows{make_uniform_matrix(9, 3, random), make_uniform_matrix(9, 2, random),
                        make_uniform_matrix(9, 6, random), Vector{1, 2, 1, 0.5, 1, 1, 0.5, 1, 1}};
  const auto observations = detail::list_observations(rows, 30);
  const Vector log_parameters = {-0.5, 0.2, -1.0, -3.0, -2.0};
  for (const auto function :
       {CovarianceFunction::rational_quadratic, CovarianceFunction::matern52}) {
    for_each_target([&] {
      Vector gradient(5), unused(5);
      compute_negative_log_likelihood(rows, observations, function, log_parameters, gradient);
      expect_gradient(
          [&](VectorView x) {
            return compute_negative_log_likelihood(rows, observations, function, x, unused);
          },
          log_parameters, gradient);
    });
  }
}

TEST(GaussianProcess, PosteriorMatchesDirectSolve) {
  constexpr std::size_t kRowCount = 53;
  detail::Random random(4);
  const ScaledRows rows{make_uniform_matrix(kRowCount, 2, random),
                        make_uniform_matrix(kRowCount, 1, random)};
  const Matrix points = make_uniform_matrix(37, 2, random, -2, 2);
  const auto compute_covariance = [](VectorView u, VectorView v) {
    const double a = std::sqrt(5.0) * std::hypot(0.7 * (u[0] - v[0]), 2 * (u[1] - v[1]));
    return (1 + a + a * a / 3) * std::exp(-a);
  };
  Matrix factor(kRowCount, kRowCount);
  for (std::size_t a = 0; a < kRowCount; ++a) {
    for (std::size_t b = 0; b <= a; ++b) {
      factor(a, b) = compute_covariance(rows.X.row(a), rows.X.row(b)) + (a == b ? 0.01 : 0.0);
    }
  }
  ASSERT_TRUE(detail::cholesky(factor));
  for_each_target([&] {
    const auto process = GaussianProcess::fit(rows, {CovarianceFunction::matern52, {0.7, 2}, 0.01},
                                              PosteriorMoments::mean_and_variance);
    ASSERT_TRUE(process);
    const auto prediction = process->predict_with_variance(points);
    for (std::size_t i = 0; i < points.rows(); ++i) {
      Vector covariances(kRowCount);
      for (std::size_t a = 0; a < kRowCount; ++a) {
        covariances[a] = compute_covariance(points.row(i), rows.X.row(a));
      }
      Vector weights = covariances;
      detail::cholesky_solve(factor, weights);
      EXPECT_NEAR(prediction.mean(i, 0), detail::dot(weights, rows.y.values()), 1e-7);
      EXPECT_NEAR(prediction.variance[i], 1 - detail::dot(weights, covariances), 1e-9);
    }
  });
}

TEST(GaussianProcess, LeaveOneOutVarianceMatchesRefit) {
  detail::Random random(5);
  const Matrix X = make_uniform_matrix(20, 2, random);
  const KernelParameters parameters{CovarianceFunction::matern52, {1, 1}, 0.02};
  const auto fit_prefix = [&](std::size_t count) {
    return GaussianProcess::fit({MatrixView(X).slice_rows(0, count).copy(), Matrix(count, 1, 1.0)},
                                parameters, PosteriorMoments::mean_and_variance)
        .value();
  };
  EXPECT_NEAR(fit_prefix(20).compute_leave_one_out_variances().back(),
              fit_prefix(19).predict_with_variance(X).variance.back(), 1e-10);
}

TEST(GaussianProcess, SlopeObservationsDetermineTheSlopeOfTheMean) {
  const ScaledRows rows{Matrix{{0, 0}, {1, 0.5}}, Matrix{{0}, {1}}, Matrix{{2, -1}, {0, 3}}};
  detail::Monitor monitor;
  for (const auto function :
       {CovarianceFunction::rational_quadratic, CovarianceFunction::matern52}) {
    const Matrix mean = GaussianProcess::fit(rows, {function, {0.8, 0.5}})
                            .value()
                            .predict(Matrix{{1e-5, 0}, {1, 0.5 + 1e-5}}, monitor);
    EXPECT_NEAR(mean(0, 0), 2e-5, 1e-8);
    EXPECT_NEAR(mean(1, 0), 1 + 3e-5, 1e-8);
  }
}

TEST(GaussianProcess, FitReturnsNothingIfFactorizationFails) {
  const ScaledRows rows{Matrix{{0}, {1}}, Matrix{{0}, {1}}};
  for (const double noise : {-5.0, std::numeric_limits<double>::quiet_NaN()}) {
    EXPECT_FALSE(GaussianProcess::fit(rows, {.inverse_length_scales = {1}, .value_noise = noise}));
  }
}

}  // namespace
}  // namespace difftree::testing
