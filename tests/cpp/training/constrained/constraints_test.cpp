#include <gtest/gtest.h>

#include "difftree/fit_smoother.hpp"
#include "difftree/predict.hpp"
#include "difftree/surrogate.hpp"
#include "difftree/verify.hpp"
#include "solvers/constrained_least_squares.hpp"
#include "support/testing.hpp"

namespace difftree {
namespace {

TEST(Constraints, SolverPoolsAdjacentViolators) {
  detail::Monitor monitor;
  detail::ConstrainedLeastSquares solver(4);
  const AffineExpression last_is_five{{{3}, {1.0}}, -5.0};
  ASSERT_TRUE(solver.add_equalities({&last_is_five, 1}));
  solver.factorize(Matrix(4, 1, 1.0));
  solver.set_right_side(Vector{3, 1, 2, 0});
  for (std::size_t i = 0; i < 3; ++i) solver.add_inequality({{{i, i + 1}, {1.0, -1.0}}});
  ASSERT_TRUE(solver.solve(monitor));
  for (std::size_t i = 0; i < 4; ++i) EXPECT_NEAR(solver.solution()[i], i < 3 ? 2 : 5, 1e-12);
  solver.add_inequality({{{0}, {-1.0}}, 6.0});
  EXPECT_FALSE(solver.solve(monitor));
}

TEST(Constraints, PredictReproducesTheJumpOfATree) {
  const Model model = testing::make_step_model();
  EXPECT_EQ(verify_constraints(model, {"0 <= y0 <= 1.5"}).status, VerifyStatus::holds);
  const Verification result = verify_constraints(model, {"dy0/dx0 <= 1"});
  ASSERT_EQ(result.status, VerifyStatus::violated);
  const Matrix y = predict(model, result.points);
  EXPECT_GT(y(1, 0) - y(0, 0), result.points(1, 0) - result.points(0, 0) + 0.5);
}

TEST(Constraints, FitsOfAWaveAreMonotoneAndBounded) {
  detail::Random random(0);
  const Matrix X = testing::make_uniform_matrix(60, 2, random);
  const Matrix y = testing::sample_wave_function(X, 0.01, random);
  const std::vector<std::string> constraints{"dy0/dx0 >= 0", "y0 >= 0"};
  const Model network =
      fit_surrogate({X, y}, {.binaries = 4, .random_state = 0, .constraints = constraints});
  const Model curve = fit_smoother({MatrixView(X).slice_cols(0, 1), y},
                                   {.n_knots = 10, .constraints = constraints});
  for (const Model& model : {network, curve}) {
    EXPECT_EQ(model_from_json(model_to_json(model)), model);
    Matrix line(100, model.input_count());
    for (std::size_t i = 0; i < line.rows(); ++i) line(i, 0) = 0.016 * i - 0.8;
    const Matrix values = predict(model, line);
    EXPECT_GT(values(0, 0), -1e-9);
    for (std::size_t i = 1; i < line.rows(); ++i) EXPECT_GT(values(i, 0), values(i - 1, 0) - 1e-9);
  }
}

}  // namespace
}  // namespace difftree
