#include <algorithm>
#include <cmath>

#include "difftree/domain.hpp"
#include "difftree/failures.hpp"
#include "difftree/labels.hpp"
#include "difftree/sensitivity.hpp"
#include "difftree/surrogate.hpp"
#include "support/testing.hpp"
#include "training/data/indicator_columns.hpp"
#include "training/tables/failure_model.hpp"

namespace difftree::testing {
namespace {

TEST(TableFit, FitsLevelsAndFailedRuns) {
  detail::Random random(0);
  Matrix X = make_uniform_matrix(60, 2, random), y(60, 1);
  for (std::size_t i = 0; i < X.rows(); ++i) {
    X(i, 0) = static_cast<double>(i % 3);
    y(i, 0) = X(i, 1) > 0.5 ? std::nan("") : X(i, 1) + (i % 3 == 1 ? 4 : 0);
  }
  const Model model =
      fit_surrogate({.X = X, .y = y, .categoricals = {{0, {"Cu", "Ni", "Pd"}}}}, {.binaries = 0});
  EXPECT_EQ(model_from_json(model_to_json(model)), model);
  const auto level = static_cast<double>(find_level(model.inputs, 0, "Ni"));
  const Matrix points{{level, 0.0}, {level, 0.9}};
  EXPECT_NEAR(predict(model, points)(0, 0), 4.0, 1e-2);
  const Vector probabilities = predict_failure(model, points);
  EXPECT_LT(probabilities[0], 0.1);
  EXPECT_GT(probabilities[1], 0.9);
  EXPECT_EQ(in_domain(model, points), (std::vector<std::uint8_t>{1, 0}));
  EXPECT_NEAR(compute_sensitivity(model, {.samples = 256}).max_slope(0, 0), 4.0, 1e-2);
  for (const double invalid : {-1.0, 0.5, 3.0}) {
    EXPECT_TRUE(
        throws_invalid_input([&] { predict(model, Matrix{{invalid, 0.0}}); }, "level index"));
  }
}

TEST(TableFit, FailureNetworkEqualsMinimumOfMaxima) {
  detail::Random random(1);
  detail::FailureModel failures;
  for (const std::size_t face_count : {3, 1, 2}) {
    failures.regions.push_back(
        {make_uniform_matrix(face_count, 2, random), Vector(face_count, 0.1)});
  }
  Model model = make_random_network_model({2, 1}, false, random);
  model.failure_log_odds = detail::convert_to_network(failures);
  check_model(model);
  const Matrix X = make_uniform_matrix(50, 2, random);
  const Vector probabilities = predict_failure(model, X);
  for (std::size_t i = 0; i < X.rows(); ++i) {
    double expected = 1e9;
    for (const auto& [G, h] : failures.regions) {
      double maximum = -1e9;
      for (std::size_t f = 0; f < h.size(); ++f) {
        maximum = std::max(maximum, G(f, 0) * X(i, 0) + G(f, 1) * X(i, 1) - h[f]);
      }
      expected = std::min(expected, maximum);
    }
    EXPECT_NEAR(probabilities[i], 1 / (1 + std::exp(-expected)), 1e-12);
  }
}

TEST(TableFit, FindsIndicatorGroupsAfterRescaling) {
  const Matrix X{{0.1, 2, -1, -1, 1, 0}, {0.2, 0, 3, -1, 0, 1}, {0.3, 0, -1, 1, 1, 0}};
  EXPECT_EQ(detail::find_indicator_groups(X), (std::vector<IndicatorGroup>{{1, 3}, {4, 2}}));
}

}  // namespace
}  // namespace difftree::testing
