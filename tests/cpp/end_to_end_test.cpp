// Every fit, and everything that reads its model, on threads. The sanitizers see most of the
// library through these.

#include <thread>

#include "base/vectors.hpp"
#include "difftree/difftree.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

const Control kThreads{.threads = 3};

class EndToEnd : public ::testing::Test {
 protected:
  // Three inputs, the last of them constant; the outputs are a wave and a ridge.
  EndToEnd() : X_(make_uniform_matrix(150, 3, random_)), y_(150, 2), dydx_(150, 6) {
    const Matrix first = sample_wave_function(X_, 0.01, random_);
    for (std::size_t i = 0; i < X_.rows(); ++i) {
      X_(i, 2) = 0.1;
      y_(i, 0) = first(i, 0);
      y_(i, 1) = std::abs(X_(i, 0));
      dydx_(i, 0) = 3 * std::cos(3 * X_(i, 0));
      dydx_(i, 1) = 2 * X_(i, 1);
      dydx_(i, 3) = X_(i, 0) > 0 ? 1 : -1;
    }
  }

  Dataset data(bool gradients = false) const {
    return {.X = X_, .y = y_, .dydx = gradients ? MatrixView(dydx_) : MatrixView()};
  }

  template <class Options = SoftTreeOptions>
  static Options make_small_tree(bool tied = false) {
    Options options;
    options.depth = 3;
    options.n_epochs = 30;
    options.tied_splits = tied;
    options.leaf_type = LeafType::affine;
    options.random_state = 0;
    return options;
  }

  void expect_consistent_model(const Model& fitted) const {
    const Model model = model_from_json(model_to_json(fitted));
    EXPECT_GT(parity(model, X_, y_).r2[0], 0.6);
    EXPECT_GT(calibration(model, X_, y_).observed(7, 0), 0.5);
    EXPECT_EQ(slice(model, {}, 8).fields.size(), 2U);
    Matrix elsewhere;
    {
      const std::jthread other([&] { elsewhere = predict(model, X_); });
      EXPECT_EQ(predict(model, X_), predict(fitted, X_));
    }
    EXPECT_EQ(elsewhere, predict(model, X_));
    const double steepest = detail::max_abs(predict_jacobian(model, X_).values());
    EXPECT_GE(certify(model, {.time_limit = 0.2, .control = kThreads}).lipschitz_upper, steepest);
    if (model.is_crisp()) expect_true_optimum(model);
  }

  void expect_true_optimum(const Model& model) const {
    const OptimizeOptions problem{.maximize = 0, .constraints = {"y1 <= 0.4"}};
    const Optimum best = optimize(model, problem, kThreads);
    ASSERT_EQ(best.status, OptimizeStatus::optimal);
    EXPECT_EQ(predict(model, MatrixView::one_row(best.x))(0, 0), best.objective);
    const Matrix values = predict(model, X_);
    for (std::size_t i = 0; i < X_.rows(); ++i) {
      EXPECT_TRUE(values(i, 1) > 0.4 || values(i, 0) <= best.bound);
    }
    EXPECT_GT(seminorms(model, {.samples = 512}, kThreads).total_variation[0], 1.0);
    EXPECT_NE(to_mps(model, {.problem = problem, .segments = 2}).text.find("ENDATA"),
              std::string::npos);
    EXPECT_NE(to_c(model, "wave").find("wave_predict"), std::string::npos);
  }

  detail::Random random_{1};
  Matrix X_;
  Matrix y_;
  Matrix dydx_;
};

TEST_F(EndToEnd, FitsConsistentSurrogate) {
  expect_consistent_model(fit_surrogate(data(), {.binaries = 5, .random_state = 0}, kThreads));
}

TEST_F(EndToEnd, FitsConsistentSmoothHingesWithGradients) {
  expect_consistent_model(
      fit_hinges(data(true), {.n_hinges = 3, .smoothness = 1, .random_state = 0}, kThreads));
}

TEST_F(EndToEnd, FitsConsistentNetworks) {
  for (const auto solver : {NetworkSolver::levenberg_marquardt, NetworkSolver::adam}) {
    expect_consistent_model(fit_relu_network(
        data(), {.hidden = {4, 2}, .solver = solver, .random_state = 0}, kThreads));
  }
}

TEST_F(EndToEnd, FitsConsistentHardenedTree) {
  expect_consistent_model(
      fit_hardened_tree(data(true), make_small_tree(), {.n_hard_epochs = 5}, kThreads));
}

TEST_F(EndToEnd, FitsConsistentContinuousTrees) {
  for (const bool tied : {false, true}) {
    const Model model =
        fit_hardened_tree(data(), make_small_tree(tied), {.continuous = true}, kThreads);
    EXPECT_LT(detail::max_abs(model.report.hardening->max_boundary_jump), 1e-8);
    expect_consistent_model(model);
  }
}

TEST_F(EndToEnd, FitsConsistentForest) {
  auto options = make_small_tree<ForestOptions>();
  options.n_estimators = 3;
  expect_consistent_model(fit_forest(data(), options, kThreads));
}

TEST_F(EndToEnd, FitsConsistentCart) {
  expect_consistent_model(fit_cart(data(), {.depth = 5}, kThreads));
}

}  // namespace
}  // namespace difftree::testing
