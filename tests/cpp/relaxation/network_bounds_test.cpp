#include <algorithm>

#include "models/relu_network.hpp"
#include "relaxation/network_bounds.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using namespace detail;

void expect_inside(VectorView values, const Box& ranges) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    EXPECT_GE(values[i], ranges.lo[i]);
    EXPECT_LE(values[i], ranges.hi[i]);
  }
}

TEST(NetworkBounds, ContainSampledValuesOnEveryTarget) {
  for_each_target([] {
    Random random(1);
    Monitor monitor;
    for (int trial = 0; trial < 8; ++trial) {
      Model model = make_random_network_model({3, 9, 7, 5, 2}, trial % 2 == 1, random);
      if (trial >= 4)
        std::get<ReluNetwork>(model.function)
            .hidden[trial % 3]
            .bands.assign(9 - 2 * (trial % 3), 0.3);
      const SearchSpace space{*model.inputs.box, {Matrix{{1.0, 1.0, 0.0}}, {0.2}}};
      const NetworkBounds bounds =
          compute_preactivation_bounds(*model.get_network(), space, monitor);
      ASSERT_FALSE(bounds.empty);
      NetworkEvaluator evaluator(*model.get_network());
      Matrix X = make_uniform_matrix(300, 3, random, -1.5, 1.5);
      for (double& value : X.values()) value = std::clamp(value, -1.0, 1.0);
      for (std::size_t i = 0; i < X.rows(); ++i) {
        if (X(i, 0) + X(i, 1) > 0.2) continue;
        expect_inside(evaluator.evaluate(X.row(i)), bounds.outputs);
        expect_inside(evaluator.preactivations(), bounds.preactivations);
      }
    }
  });
}

TEST(NetworkBounds, AccountForCutsAndCancellation) {
  // The second layer has the preactivation relu(s) - s for s = x0 + x1, which lies in [-2, 0.5].
  ReluNetwork network{2,
                      {{0, Matrix{{1.0, 1.0}}, {0.0}}, {0, Matrix{{-1.0, -1.0, 1.0}}, {0.0}}},
                      {3, Matrix{{1.0}}, {0.0}}};
  SearchSpace space{{{-1, -1}, {1, 1}}, {Matrix{{1.0, 1.0}}, {0.5}}};
  Monitor monitor;
  const NetworkBounds bounds = compute_preactivation_bounds(network, space, monitor);
  EXPECT_NEAR(bounds.preactivations.lo[0], -2, 1e-12);
  EXPECT_NEAR(bounds.preactivations.hi[0], 0.5, 1e-12);
  EXPECT_NEAR(bounds.preactivations.lo[1], 0, 1e-12);
  EXPECT_NEAR(bounds.preactivations.hi[1], 2, 1e-12);
  space.cuts.h[0] = -2.1;
  EXPECT_TRUE(compute_preactivation_bounds(network, space, monitor).empty);
}

}  // namespace
}  // namespace difftree::testing
