#include "solvers/lbfgs.hpp"
#include "base/vectors.hpp"
#include "support/testing.hpp"

namespace difftree::detail {
namespace {

TEST(Lbfgs, MinimizesRosenbrockFunction) {
  const auto rosenbrock = [](VectorView x, VectorSpan gradient) {
    const double valley = x[1] - x[0] * x[0];
    gradient[0] = -400 * x[0] * valley - 2 * (1 - x[0]);
    gradient[1] = 200 * valley;
    return 100 * valley * valley + square(1 - x[0]);
  };
  Vector x{-1.2, 1.0};
  EXPECT_FALSE(minimize_lbfgs(rosenbrock, x, {.max_evaluations = 3}).converged);
  EXPECT_TRUE(minimize_lbfgs(rosenbrock, x, {.max_evaluations = 200}).converged);
  EXPECT_NEAR(x[0], 1.0, 1e-6);
  EXPECT_NEAR(x[1], 1.0, 1e-6);
}

}  // namespace
}  // namespace difftree::detail
