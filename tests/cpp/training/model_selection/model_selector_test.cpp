#include "training/model_selection/model_selector.hpp"

#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "base/random.hpp"
#include "training/model_selection/stacking.hpp"

namespace difftree::detail {
namespace {

TEST(ModelSelector, ReportsAndDropsATeacherThatCannotBeFactorized) {
  Random random(1);
  // The first size is cross-validated, and the second has one split.
  for (const std::size_t row_count : {60, 2'100}) {
    Matrix X(row_count, 1), y(row_count, 1);
    for (std::size_t i = 0; i < row_count; ++i) {
      X(i, 0) = random.draw_uniform(-1, 1);
      y(i, 0) = std::sin(3 * X(i, 0));
    }
    const Dataset data{X, y};
    NetFitOptions hinges;
    hinges.growth.widths = {4};
    SelectionOptions options{.candidates = {{"hinges", hinges}}};
    options.distillation.kernel = KernelParameters{.inverse_length_scales = {1}, .value_noise = -5};
    Model model = create_model(ModelKind::hinge, data);
    Monitor monitor;
    const SelectionResult result = select_model(data, options, model, monitor);

    ASSERT_EQ(model.report.candidate_failures.size(), 1U);
    EXPECT_TRUE(model.report.candidate_failures[0].starts_with("hinges distilled: "));
    ASSERT_EQ(model.report.candidates.size(), 1U);
    EXPECT_LT(compute_mean_rmse(result.validation.errors), 0.2);
  }
}

TEST(ModelSelector, StackingAveragesIndependentErrorsAndDropsLargeOnes) {
  Random random(2);
  std::vector<Matrix> errors(3, Matrix(4'000, 1));
  for (std::size_t member = 0; member < 3; ++member) {
    const double stddev = std::array{1.0, 2.0, 100.0}[member];
    for (double& error : errors[member].values()) error = stddev * random.draw_normal();
  }
  const Vector weights = fit_stacking_weights({errors.data(), &errors[1], &errors[2]}, {});
  EXPECT_NEAR(weights[0], 0.8, 0.03);  // Inversely proportional to the variances.
  EXPECT_NEAR(weights[1], 0.2, 0.03);
  EXPECT_EQ(weights[2], 0.0);
}

TEST(ModelSelector, ProjectsOntoTheActiveSubspaceUnlessTheDeadlineHasPassed) {
  Random random(3);
  Matrix X(800, 6), y(800, 1);
  for (double& value : X.values()) value = random.draw_uniform(-1, 1);
  for (std::size_t i = 0; i < X.rows(); ++i)
    y(i, 0) = std::abs(X(i, 0) + X(i, 1) - X(i, 4)) + 0.01 * random.draw_normal();
  const Dataset data{X, y};
  NetFitOptions hinges;
  hinges.growth.widths = {2};
  SelectionOptions options{
      .candidates = {{"network", hinges}, {"hinges", hinges}, {"affine", NetFitOptions()}},
      .projected_network = hinges};
  options.distillation.max_row_count = 0;
  Monitor monitor;
  Model model = create_model(ModelKind::hinge, data);
  select_model(data, options, model, monitor);
  EXPECT_FALSE(model.report.findings.reached_time_limit);
  EXPECT_EQ(model.report.candidates.back().name, "projected network");
  EXPECT_LT(model.report.candidates.back().error, 0.03);

  options.deadline = Deadline(0.0);
  model = create_model(ModelKind::hinge, data);
  select_model(data, options, model, monitor);
  EXPECT_TRUE(model.report.findings.reached_time_limit);
  ASSERT_EQ(model.report.candidates.size(), 1U);
  EXPECT_EQ(model.report.candidates[0].name, "affine");
}

}  // namespace
}  // namespace difftree::detail
