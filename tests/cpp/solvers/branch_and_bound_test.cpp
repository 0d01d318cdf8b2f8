#include "solvers/branch_and_bound.hpp"

#include <numbers>

#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using namespace detail;

struct IntervalNode {
  double lo = 0.0;
  double hi = 1.0;
  double bound = kInfinity;

  static std::size_t estimate_memory_bytes() { return 256; }
};

// Maximises sin(40 x) + x on [0, 1] by bisection. Its Lipschitz constant is 41.
SearchResult<double> maximize_sinusoid(int threads, std::size_t max_memory_bytes,
                                       const Deadline& deadline) {
  const SearchPolicy<IntervalNode, double> policy{
      .process_node =
          [](IntervalNode node, SearchState<double>& state, std::vector<IntervalNode>& children,
             std::size_t) {
            const double middle = (node.lo + node.hi) / 2;
            const double value = std::sin(40 * middle) + middle;
            state.update_incumbent(value, middle);
            const double bound = value + 41 * (middle - node.lo);
            children.push_back({node.lo, middle, bound});
            children.push_back({middle, node.hi, bound});
          },
      .compute_pruning_threshold =
          [](const SearchState<double>& state) { return state.best_value + 1e-6; },
      .nodes_per_task = 4,
      .max_memory_bytes = max_memory_bytes};
  Monitor monitor({threads});
  return run_branch_and_bound(std::vector<IntervalNode>(1), {}, policy, deadline, monitor);
}

double compute_sinusoid_maximum() {
  const double angle = std::acos(-1.0 / 40);
  return std::sin(angle) + (angle + 12 * std::numbers::pi) / 40;
}

TEST(BranchAndBound, FindsMaximumForAnyThreadCountAndMemoryLimit) {
  for (const std::size_t memory_bytes : {std::size_t{1} << 24, std::size_t{1} << 12}) {
    const auto serial = maximize_sinusoid(1, memory_bytes, Deadline());
    const auto parallel = maximize_sinusoid(3, memory_bytes, Deadline());
    EXPECT_FALSE(serial.timed_out);
    EXPECT_NEAR(serial.state.best_value, compute_sinusoid_maximum(), 1e-6);
    EXPECT_GE(serial.state.bound, compute_sinusoid_maximum());
    EXPECT_EQ(serial.state.incumbent, parallel.state.incumbent);
    EXPECT_EQ(serial.state.bound, parallel.state.bound);
    EXPECT_EQ(serial.state.node_count, parallel.state.node_count);
  }
}

TEST(BranchAndBound, ReturnsFiniteValidBoundOnTimeout) {
  const auto result = maximize_sinusoid(1, 1 << 24, Deadline(0.0));
  EXPECT_TRUE(result.timed_out);
  EXPECT_TRUE(std::isfinite(result.state.bound));
  EXPECT_GE(result.state.bound, compute_sinusoid_maximum());
}

}  // namespace
}  // namespace difftree::testing
