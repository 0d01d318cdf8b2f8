#include "base/vectors.hpp"
#include "models/relu_network.hpp"
#include "support/testing.hpp"
#include "training/network/hinge_fitter.hpp"
#include "training/network/objective.hpp"

namespace difftree::detail {
namespace {

using testing::make_uniform_matrix;

ScaledRows make_random_rows(std::size_t n, std::size_t q, std::size_t m, Random& random) {
  return {make_uniform_matrix(n, q, random), make_uniform_matrix(n, m, random),
          make_uniform_matrix(n, m * q, random),
          to_vector(make_uniform_matrix(n, 1, random, 0.5, 1.5).values())};
}

// Smooth, so that finite differences apply.
Net make_random_net(const std::vector<std::size_t>& widths, bool skip, Random& random) {
  Net net(2, widths, 2, skip);
  for (double& weight : net.weights) weight = random.draw_uniform(-0.7, 0.7);
  for (double& band : net.bands) band = 0.8;
  return net;
}

void expect_objective_gradient(const Net& net, const Batches& batches, HingePenalty hinges) {
  Monitor monitor;
  NetworkObjective objective(net, batches, {Vector(net.weights.size(), 0.5), hinges}, monitor);
  Vector gradient(net.weights.size()), unused(gradient.size());
  objective.evaluate(net.weights, gradient);
  testing::expect_gradient([&](VectorView x) { return objective.evaluate(x, unused); }, net.weights,
                           gradient, 3e-3, 2e-3);
}

TEST(NetworkObjective, GradientMatchesFiniteDifferences) {
  Random random(1);
  const Batches batches = make_batches(make_random_rows(70, 2, 2, random), 1.0, 0, 70);
  testing::for_each_target([&] {
    for (const bool skip : {true, false}) {
      expect_objective_gradient(make_random_net({5, 3}, skip, random), batches, {});
    }
    expect_objective_gradient(make_random_net({3}, true, random), batches, {2.0, 3.0, 2.0, 4.0});
  });
}

// Where the errors are 0, the Gauss-Newton matrix is the Hessian.
TEST(NetworkObjective, CurvatureMatchesDifferencesOfTheGradient) {
  Random random(2);
  for (const bool skip : {true, false}) {
    const Net net = make_random_net({5, 3}, skip, random);
    const std::size_t count = net.weights.size();
    Batches batches = make_batches(make_random_rows(70, 2, 2, random), 1.0, 0, 70);
    Pass pass(net);
    for (Batch& batch : batches.list) {
      pass.forward(batch);
      for (std::size_t e = 0; e < 2 * batch.rows; ++e) {
        batch.targets[e % 2].at[e / 2] +=
            pass.errors()[e % 2].at[e / 2] / batch.root_weights.at[e / 2];
      }
    }
    testing::for_each_target([&] {
      Monitor monitor;
      NetworkObjective objective(net, batches, {Vector(count)}, monitor);
      const Matrix curvature = objective.compute_curvature(net.weights);
      for (std::size_t j = 0; j < count; ++j) {
        Vector x = net.weights, above(count), below(count);
        x[j] += 1e-3;
        objective.evaluate(x, above);
        x[j] -= 2e-3;
        objective.evaluate(x, below);
        for (std::size_t i = j; i < count; ++i) {
          ASSERT_NEAR(curvature(i, j), (above[i] - below[i]) / 2e-3, 0.05) << i << ", " << j;
        }
      }
    });
  }
}

TEST(HingeFitter, KeepsGivenHyperplanesAndFitsABandForEachOutput) {
  Random random(4);
  ScaledRows rows{make_uniform_matrix(200, 2, random, -2, 2), Matrix(200, 2)};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    rows.y(i, 0) = 2 * evaluate_smooth_hinge(rows.X(i, 0) - 0.25, 0.3);
    rows.y(i, 1) = rows.X(i, 1) - evaluate_smooth_hinge(rows.X(i, 0) - 0.25, 1.2);
  }
  HingeFitOptions options;
  options.hinges = 1;
  options.start_W = {{4.0, 0.0}};
  options.start_b = {-1.0};
  options.iterations = 0;
  options.smooth = true;
  Monitor monitor;
  const HingeForm form = fit_hinge_form(rows, options, monitor);
  EXPECT_NEAR(form.W(0, 0), 1.0, 1e-12);
  EXPECT_NEAR(form.b[0], -0.25, 1e-12);
  EXPECT_NEAR(form.eps(0, 0), 0.3, 1e-3);
  EXPECT_NEAR(form.eps(0, 1), 1.2, 1e-3);
  const ReluNetwork network = to_network(form);
  NetworkEvaluator evaluator(network);
  for (std::size_t e = 0; e < rows.y.size(); ++e) {
    EXPECT_NEAR(evaluator.evaluate(rows.X.row(e / 2))[e % 2], rows.y.data()[e], 1e-3);
  }
}

}  // namespace
}  // namespace difftree::detail
