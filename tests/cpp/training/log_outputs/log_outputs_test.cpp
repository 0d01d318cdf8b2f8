#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "base/random.hpp"
#include "base/vectors.hpp"
#include "difftree/predict.hpp"
#include "difftree/surrogate.hpp"
#include "training/log_outputs/exponential_layer.hpp"

namespace difftree::detail {
namespace {

TEST(PiecewiseExponential, RelativeErrorIsCenteredAndMatchesEstimate) {
  for (const std::size_t unit_count : {10, 20, 40}) {
    const LogTransform transform{.sign = -1, .min_z = -7, .max_z = 3};
    const PiecewiseExponential exponential = approximate_exponential(transform, unit_count);
    constexpr int kPointCount = 8'000;
    double min_error = 0.0, max_error = 0.0, square_sum = 0.0;
    for (int i = 0; i < kPointCount; ++i) {
      const double z = -7 + 10.0 * i / kPointCount,
                   error = -exponential.evaluate(z) / std::exp(z) - 1;
      min_error = std::min(min_error, error);
      max_error = std::max(max_error, error);
      square_sum += error * error;
    }
    EXPECT_NEAR(-min_error / max_error, 1.0, 1e-3);
    EXPECT_NEAR(std::sqrt(square_sum / kPointCount) / estimate_exponential_error(10.0 / unit_count),
                1.0, 0.05);
  }
}

// The number of tables, out of 20 uniform samples of the unit square, that get a LogTransform.
int count_log_transforms(double (*function)(double, double)) {
  int count = 0;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Random random(seed);
    Matrix X(seed % 2 == 0 ? 300 : 3'000, 2), y(X.rows(), 1);
    for (double& value : X.values()) value = random.draw_uniform();
    for (std::size_t i = 0; i < X.rows(); ++i) y(i, 0) = function(X(i, 0), X(i, 1));
    count += choose_log_transforms({X, y}).empty() ? 0 : 1;
  }
  return count;
}

TEST(LogTransform, IsChosenForOutputsThatPopulateDecades) {
  EXPECT_EQ(count_log_transforms([](double a, double) { return std::pow(10, 4 * a); }), 20);
  EXPECT_EQ(count_log_transforms([](double a, double b) { return -std::pow(10, 6 * a * b); }), 20);
  EXPECT_EQ(count_log_transforms([](double a, double) { return std::pow(10, 12 * a); }), 20);
  EXPECT_EQ(
      count_log_transforms([](double a, double) { return std::round(std::pow(10, 6 * a - 1)); }),
      20);
}

TEST(LogTransform, IsNotChosenForOutputsThatOnlyApproachZero) {
  EXPECT_EQ(count_log_transforms([](double a, double b) {
              return std::exp(-square(4 * a - 2) - square(4 * b - 2));
            }),
            0);
  EXPECT_EQ(count_log_transforms([](double a, double b) {
              return std::exp(-square(20 * a - 10) - square(20 * b - 10));
            }),
            0);
  EXPECT_EQ(count_log_transforms([](double a, double b) { return a * b; }), 0);
  EXPECT_EQ(count_log_transforms([](double a, double b) { return std::max(a + b - 1.2, 0.0); }), 0);
  EXPECT_EQ(
      count_log_transforms([](double a, double b) { return (a > 0.8 ? 100 : 0.01) * (1 + b); }), 0);
  EXPECT_EQ(count_log_transforms([](double a, double) { return 1 / (1 + std::exp(18 - 30 * a)); }),
            0);
  EXPECT_EQ(count_log_transforms([](double a, double) { return std::sinh(20 * a - 10); }), 0);
}

TEST(LogOutputs, SurrogateOfExponentialHasSmallRelativeError) {
  Matrix X(30, 1), y(30, 2);
  for (std::size_t i = 0; i < 30; ++i) {
    X(i, 0) = (7 * i % 30) / 29.0;
    y(i, 0) = 2 - X(i, 0);
    y(i, 1) = std::pow(10.0, 6 * X(i, 0) - 3);
  }
  const Model model = fit_surrogate({X, y}, {.binaries = 16, .random_state = 0});
  check_model(model);
  EXPECT_EQ(model.report.findings.log_outputs, std::vector<std::int64_t>{1});
  EXPECT_LE(count_binaries(model), 16);
  const Matrix predictions = predict(model, X);
  for (std::size_t i = 0; i < 30; ++i) {
    EXPECT_NEAR(predictions(i, 0), y(i, 0), 1e-3);
    EXPECT_NEAR(predictions(i, 1) / y(i, 1), 1.0, 0.06);
  }
}

}  // namespace
}  // namespace difftree::detail
