#include "training/soft_tree/calibration.hpp"

#include <cmath>
#include <numeric>

#include "base/vectors.hpp"
#include "difftree/distribution.hpp"
#include "support/testing.hpp"
#include "training/soft_tree/options.hpp"

namespace difftree::testing {
namespace {

// Two leaves with opposite means and a gate of one half everywhere.
detail::ValidationGroup make_two_leaf_group(const Dataset& data, double leaf_mean, double spread) {
  detail::ValidationGroup group{detail::start_soft_model(ModelKind::soft_tree, data, {}, {}, 1),
                                std::vector<std::size_t>(data.X.rows())};
  std::iota(group.rows.begin(), group.rows.end(), 0);
  group.model.outputs.scaling = {{0.0}, {1.0}};
  group.model.get_soft_ensemble().trees = {{.depth = 1,
                                            .W = Matrix(1, 1),
                                            .b = {0.0},
                                            .log_gamma = {0.0},
                                            .leaf_mean = Matrix{{-leaf_mean}, {leaf_mean}},
                                            .leaf_slope = Matrix(2, 1),
                                            .leaf_cholesky = Matrix(2, 1, spread)}};
  return group;
}

TEST(SoftCalibration, TreeStageRecoversSampleStandardDeviation) {
  detail::Random random(1);
  Matrix X(1000, 1), y(1000, 1);
  for (double& value : y.values()) value = random.draw_normal();
  const Dataset data{X, y};
  detail::Monitor monitor;
  for (const double spread : {1e-3, 0.5, 2.0}) {
    detail::ValidationGroup group = make_two_leaf_group(data, 0.0, spread);
    detail::calibrate_tree(group, data, {}, monitor);
    EXPECT_NEAR(predict_spread(group.model, Matrix(1, 1)).total(0, 0),
                detail::norm(y.values()) / std::sqrt(1000.0), 0.02);
  }
}

TEST(SoftCalibration, MixtureStageScalesDisagreementToModeDistance) {
  detail::Random random(2);
  detail::Monitor monitor;
  for (const double mode : {0.4, 1.0}) {
    Matrix X(1000, 1), y(1000, 1);
    for (double& value : y.values()) {
      value = (random.draw_index(2) == 0 ? mode : -mode) + 0.05 * random.draw_normal();
    }
    const Dataset data{X, y};
    const detail::ValidationGroup group = make_two_leaf_group(data, 1.0, 0.1);
    Model model = group.model;
    detail::calibrate_mixture(model, {&group, 1}, data, {}, monitor);
    EXPECT_NEAR(model.get_soft_ensemble().disagreement_scale, mode, 0.02);
    EXPECT_NEAR(model.get_soft_ensemble().noise_scales.at(0), 0.5, 0.05);
  }
}

}  // namespace
}  // namespace difftree::testing
