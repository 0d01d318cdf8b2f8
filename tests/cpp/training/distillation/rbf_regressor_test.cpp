#include "training/distillation/rbf_regressor.hpp"
#include "base/vectors.hpp"
#include "support/testing.hpp"
#include "training/distillation/synthetic_samples.hpp"

namespace difftree::detail {
namespace {

TEST(RbfRegressor, LabelsSyntheticSamplesAccuratelyOnCurvedSupport) {
  Random random(3);
  ScaledRows rows{testing::make_uniform_matrix(400, 2, random), Matrix(400, 1), {}, {}};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    rows.X(i, 1) = square(rows.X(i, 0)) + 0.1 * rows.X(i, 1);
    rows.y(i, 0) = std::sin(2 * rows.X(i, 0)) * rows.X(i, 1);
  }
  testing::for_each_target([&] {
    Monitor monitor;
    const ScaledRows samples = build_distillation_dataset(
        rows, fit_rbf_regressor(rows, 0.0, {}, monitor),
        {.sample_count = 1000, .appends_real_rows = false}, random, monitor);
    ASSERT_GT(samples.size(), 800U);
    double error = 0.0, off_support_count = 0.0;
    for (std::size_t i = 0; i < samples.size(); ++i) {
      error += square(samples.y(i, 0) - std::sin(2 * samples.X(i, 0)) * samples.X(i, 1));
      off_support_count += std::abs(samples.X(i, 1) - square(samples.X(i, 0))) > 0.3 ? 1 : 0;
    }
    EXPECT_LT(std::sqrt(error / samples.size()), 1e-2);
    EXPECT_LT(off_support_count, 0.03 * samples.size());
  });
}

}  // namespace
}  // namespace difftree::detail
