#include "difftree/simulator.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <stdexcept>

#include "base/vectors.hpp"
#include "solvers/sqp.hpp"
#include "support/temporary_directory.hpp"
#include "training/distillation/gaussian_process.hpp"

namespace difftree {
namespace {

RunResult simulate_mixture(const Vector& x) {
  if (x[0] > 0.8) throw std::runtime_error("diverged");
  const double cost = 1 + detail::square(x[0] - 0.6) + 0.1 * detail::square(x[2] - 2) + 0.2 * x[3];
  return {{{"cost", cost}, {"load", x[0] * x[2]}}};
}

SimulatorProblem make_mixture_problem() {
  return {.inputs = {{"a", 0, 1},
                     {"b", 0, 1},
                     {"n", 1, 4, 1},
                     {.name = "kind", .levels = {std::string("p"), std::string("q")}}},
          .minimize = "cost",
          .constraints = {"a + b == 1", "load / n <= 0.5"}};
}

TEST(Simulator, FindsConstrainedOptimumAndReadsItsFileBack) {
  const testing::TemporaryDirectory directory;
  const SimulatorProblem problem = make_mixture_problem();
  const SimulatorOptions options{.max_runs = 25, .runs_path = directory.path() / "runs.csv"};
  const SimulatorResult result = optimize_simulator(simulate_mixture, problem, options);
  ASSERT_TRUE(result.history.best_index);
  EXPECT_NEAR(result.history.objectives[*result.history.best_index], 1.01, 2e-3);
  const RunTable runs = read_runs(options.runs_path, problem.inputs);
  EXPECT_EQ(runs.X, result.runs.X);
  EXPECT_EQ(runs.failure_reasons, result.runs.failure_reasons);

  SimulatorProblem refinement = problem;
  refinement.minimize.reset();
  const Matrix X = suggest_runs(refinement, runs, {.run_count = 2});
  ASSERT_EQ(X.rows(), 2U);
  EXPECT_NEAR(X(1, 0) + X(1, 1), 1.0, 1e-11);
}

TEST(Simulator, SqpSolvesProblem71OfHockAndSchittkowski) {
  const auto function = [](VectorView x, detail::SqpEvaluation& result) {
    const double sum = x[0] + x[1] + x[2], product = x[0] * x[1] * x[2] * x[3];
    result.objective = x[0] * x[3] * sum + x[2];
    result.gradient = {x[3] * (sum + x[0]), x[0] * x[3], x[0] * x[3] + 1, x[0] * sum};
    result.constraints = {detail::dot(x, x) - 40, 25 - product};
    for (std::size_t j = 0; j < 4; ++j) {
      result.jacobian(0, j) = 2 * x[j];
      result.jacobian(1, j) = -product / x[j];
    }
  };
  Vector x{1, 5, 5, 1};
  const detail::SqpOptions options{
      .constraint_count = 2, .equality_count = 1, .max_evaluations = 200};
  EXPECT_NEAR(minimize_sqp(function, Vector(4, 1.0), Vector(4, 5.0), x, options).objective,
              17.014017, 1e-4);
}

TEST(Simulator, GradientsOfProcessWithTrendMatchFiniteDifferences) {
  using namespace detail;
  constexpr double kStep = 1e-6;
  constexpr CovarianceFunction kFunction = CovarianceFunction::matern52;
  const ScaledRows rows{.X = {{0.1, -0.5}, {0.7, 0.2}, {-0.4, 0.9}, {-0.8, -0.3}},
                        .y = {{1.0}, {-0.5}, {0.3}, {2.0}}};
  const auto process =
      GaussianProcess::fit(rows, {kFunction, {1.2, 0.7}, 1e-3, 0.0, {1.0, 0.5, 0.3}},
                           PosteriorMoments::mean_and_variance);
  GaussianProcess::PointPrediction point;
  process->predict_point(Vector{0.3, 0.4}, true, point);
  const auto [mean, variance] = process->predict_with_variance({{0.3, 0.4}, {0.3, 0.4 + kStep}});
  EXPECT_NEAR(point.variance, process->predict_covariance({{0.3, 0.4}})(0, 0), 1e-9);
  EXPECT_NEAR(point.mean_gradient[1], (mean(1, 0) - mean(0, 0)) / kStep, 1e-4);
  EXPECT_NEAR(point.variance_gradient[1], (variance[1] - variance[0]) / kStep, 1e-4);

  const auto observations = list_observations(rows, 4);
  const Vector parameters{0.2, -0.3, -4.0, 0.0, 0.1, -0.5, -1.0};
  Vector gradient(7), unused(7);
  const double cost =
      compute_negative_log_likelihood(rows, observations, kFunction, parameters, gradient);
  for (std::size_t j = 0; j < parameters.size(); ++j) {
    Vector moved = parameters;
    moved[j] += kStep;
    EXPECT_NEAR(
        gradient[j],
        (compute_negative_log_likelihood(rows, observations, kFunction, moved, unused) - cost) /
            kStep,
        1e-5);
  }
}

}  // namespace
}  // namespace difftree
