// The study's checks must be able to fail, in any units.

#include <algorithm>

#include "analysis/sobolev_study/blocks.hpp"
#include "models/conversions.hpp"
#include "support/testing.hpp"

namespace difftree::detail {
namespace {

bool has_no_failed_claim(const StudyBlock& block) {
  return std::ranges::count(block.claims, Claim::Status::fails, &Claim::status) == 0;
}

// Runs `test` on scale * (relu(x + 0.5) - 3 relu(x - 0.2)), whose slopes are 0, scale and -2 scale.
void for_each_scale(const std::function<void(NetworkAnalysis&, Random&, double)>& test) {
  for (const double scale : {1e-12, 1e12}) {
    ReluNetwork network;
    network.input_count = 1;
    network.hidden = {{0, Matrix{{1.0}, {1.0}}, {0.5, -0.2}}};
    network.output = {1, Matrix{{scale, -3 * scale}}, {0.0}};
    Model model = make_imported_model(network);
    model.outputs.scaling.scale = {scale};
    NetworkAnalysis analysis(model, StudyRange(Vector{-1.0, 1.0}), {});
    Random random(1);
    test(analysis, random, scale);
  }
}

TEST(Study, ChecksPassForExactDerivative) {
  for_each_scale([](NetworkAnalysis& network, Random& random, double scale) {
    EXPECT_DOUBLE_EQ(network.compute_max_slope(), 2 * scale);
    EXPECT_TRUE(has_no_failed_claim(run_weak_derivative_block(network)));
    EXPECT_TRUE(has_no_failed_claim(run_lipschitz_block(network, random)));
    EXPECT_TRUE(has_no_failed_claim(run_local_linear_block(network, random)));
    EXPECT_TRUE(has_no_failed_claim(run_spectral_block(network)));
  });
}

TEST(Study, ChecksFailForPerturbedSlope) {
  for_each_scale([](NetworkAnalysis& network, Random& random, double) {
    network.derivative.slopes(2, 0) *= 1 - 1e-6;
    EXPECT_FALSE(has_no_failed_claim(run_weak_derivative_block(network)));
    EXPECT_FALSE(has_no_failed_claim(run_lipschitz_block(network, random)));
    EXPECT_FALSE(has_no_failed_claim(run_local_linear_block(network, random)));
  });
}

TEST(Study, FailsForInvalidSpectralBound) {
  for_each_scale([](NetworkAnalysis& network, Random&, double scale) {
    network.certificate.spectral_bound = 1.9 * scale;
    Study study;
    study.blocks = {run_spectral_block(network), run_graph_block()};
    EXPECT_FALSE(study.passed());
    EXPECT_NE(describe(study).find("[FAIL]"), std::string::npos);
    EXPECT_NE(describe(study).find("1/2 checks pass"), std::string::npos);
  });
}

}  // namespace
}  // namespace difftree::detail
