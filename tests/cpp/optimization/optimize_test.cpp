#include "difftree/optimize.hpp"

#include "base/vectors.hpp"
#include "difftree/pareto.hpp"
#include "difftree/predict.hpp"
#include "optimization/problem_solver.hpp"
#include "optimization/reformulation.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using namespace detail;

TEST(Optimize, TreeOptimumDominatesRandomSamples) {
  Random random(5);
  for (std::size_t p = 1; p <= 6; ++p) {
    const Model model = make_random_tree_model(p, 2, 6, random);
    const Optimum optimum = optimize(model, {.maximize = "y0", .constraints = {"y1 <= 0.1"}});
    ASSERT_EQ(optimum.status, OptimizeStatus::optimal);
    EXPECT_LE(optimum.y[1], 0.1);
    EXPECT_NEAR(optimum.objective, optimum.bound, 1e-7);
    const Matrix y = predict(model, make_uniform_matrix(2'000, p, random));
    for (std::size_t i = 0; i < y.rows(); ++i) {
      EXPECT_TRUE(y(i, 1) > 0.1 || y(i, 0) <= optimum.objective);
    }
  }
}

TEST(Optimize, NonlinearIntegerOptimumDominatesRandomSamples) {
  Random random(6);
  for (const Model& model : {make_random_tree_model(3, 2, 4, random),
                             make_random_network_model({3, 6, 5, 2}, true, random)}) {
    const Optimum optimum = optimize(model, {.maximize = "y0 / (1 + y1^2) - abs(x1) * sqrt(x2 + 1)",
                                             .constraints = {"x1 * x2 >= 0.1"},
                                             .integer = {"x0"}});
    ASSERT_EQ(optimum.status, OptimizeStatus::optimal);
    EXPECT_EQ(optimum.x[0], std::round(optimum.x[0]));
    EXPECT_LT(optimum.gap, 1e-5);
    Matrix X = make_uniform_matrix(2'000, 3, random);
    for (std::size_t i = 0; i < X.rows(); ++i) X(i, 0) = std::round(X(i, 0));
    const Matrix y = predict(model, X);
    for (std::size_t i = 0; i < y.rows(); ++i) {
      const double value =
          y(i, 0) / (1 + square(y(i, 1))) - std::abs(X(i, 1)) * std::sqrt(X(i, 2) + 1);
      EXPECT_TRUE(X(i, 1) * X(i, 2) < 0.1 || value <= optimum.bound);
    }
  }
}

TEST(Optimize, ReportsShadowPriceAndConflict) {
  const Model model = make_step_model();
  const Optimum optimum = optimize(model, {.maximize = "x0", .constraints = {"2 * y0 >= 2.5"}});
  ASSERT_EQ(optimum.active_constraints.size(), 1U);
  EXPECT_DOUBLE_EQ(optimum.active_constraints[0].shadow_price, -0.5);
  EXPECT_EQ(
      optimize(model, {.maximize = "x0", .constraints = {"y0 >= 1", "x0 >= 0.1", "x0 <= 0.4"}})
          .conflict,
      (std::vector<std::string>{"y0 >= 1", "x0 <= 0.4"}));
}

// The intervals have a half-width of 0.1 at every level, and runs fail above x = 0.8.
TEST(Optimize, ReformulationKeepsConfidentOptimum) {
  const Deadline deadline;
  Monitor monitor;
  Model model = make_step_model();
  model.report.held_out =
      HeldOut{.rows = 100, .rmse = {0.1}, .absolute_errors = Matrix(1, 100, 0.1)};
  model.failure_log_odds =
      ReluNetwork{.input_count = 1, .output = {.weights = Matrix(1, 1, 100.0), .bias = {-80}}};
  for (const auto& [constraint, lo, hi] :
       {std::tuple("y0 >= 1.25", 0.649, 0.65), std::tuple("y0 >= 1", 0.77, 0.78)}) {
    const OptimizationProblem problem =
        parse_problem(model, {.maximize = "x0", .constraints = {constraint}, .confidence = 0.9});
    const double x = solve_problem(model, problem).x.at(0);
    EXPECT_TRUE(lo < x && x <= hi) << x;
    const Reformulation plain = reformulate_problem(model, problem, std::nullopt, {});
    EXPECT_FALSE(plain.problem.confidence);
    EXPECT_NEAR(
        solve_deterministic_problem(plain.model, plain.problem, {deadline, monitor, {}}).x.at(0), x,
        1e-9);
  }
}

TEST(Optimize, ParetoFrontSkipsJump) {
  const ParetoFront front = find_pareto_front(
      make_step_model(), {.maximize = {"y0"}, .minimize = {"x0"}, .point_count = 6});
  ASSERT_EQ(front.points.size(), 6U);
  EXPECT_NEAR(front.objectives(0, 0), 0, 1e-9);
  EXPECT_LE(front.objectives(4, 0), 0.5);
  EXPECT_NEAR(front.objectives(5, 0), 1.5, 1e-8);
}

// The step model is y = x for x <= 0.5, and y = 2 - x above.
TEST(SolveProblem, AcceptsProblemBuiltWithoutText) {
  const Expression output{{{.operation = Operation::output}}};
  const Expression twice_input{
      {{.value = 2.0}, {.operation = Operation::input}, {.operation = Operation::multiply}}};
  const OptimizationProblem problem{
      .variables = {{.lo = 0.0, .hi = 1.0}},
      .domain = {.regions = {{Matrix{{1.0}}, {0.25}}, {Matrix{{-1.0}}, {-0.75}}}},
      .sense = ObjectiveSense::maximize,
      .objective = output,
      .constraints = {{twice_input, 0.2, 1.8}}};
  const Optimum optimum = solve_problem(make_step_model(), problem);
  ASSERT_EQ(optimum.status, OptimizeStatus::optimal);
  EXPECT_NEAR(optimum.x[0], 0.75, 1e-8);
  EXPECT_NEAR(optimum.objective, 1.25, 1e-8);
}

TEST(SolveProblem, RejectsMalformedProblem) {
  const Model model = make_step_model();
  const auto expect_error = [&](const auto& modify, const std::string& message) {
    OptimizationProblem problem =
        parse_problem(model, {.maximize = "y0", .constraints = {"x0 <= 1"}});
    modify(problem);
    EXPECT_TRUE(throws_invalid_input([&] { solve_problem(model, problem); }, message));
  };
  expect_error([](auto& problem) { problem.variables.clear(); }, "0 variables");
  expect_error([](auto& problem) { problem.variables[0].lo = 2; }, "lo > hi");
  expect_error([](auto& problem) { problem.objective.nodes[0].index = 1; }, "must be below 1");
  expect_error([](auto& problem) { problem.objective.nodes.emplace_back(); }, "more than one root");
  expect_error([](auto& problem) { problem.objective.nodes.push_back({Operation::add}); },
               "too few operands");
  expect_error([](auto& problem) { problem.constraints[0].lo = 1; }, "empty range");
  expect_error([](auto& problem) { problem.domain.cuts = {Matrix(1, 2), {0.0}}; }, "shape (1, 2)");
}

}  // namespace
}  // namespace difftree::testing
