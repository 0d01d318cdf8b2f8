#include "solvers/exact_lp.hpp"

#include "solvers/lp.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using namespace detail;

Dyadic draw_dyadic(Random& random) {
  Dyadic sum;
  for (std::size_t terms = 1 + random.draw_index(4); terms > 0; --terms) {
    const double mantissa = random.draw_index(3) == 0 ? 1.0 : random.draw_normal();
    sum = sum +
          Dyadic(mantissa).scale_by_power_of_two(static_cast<int>(random.draw_index(400)) - 200);
  }
  return random.draw_index(2) == 0 ? sum : -sum;
}

TEST(Dyadic, SatisfiesRingAxioms) {
  Random random(0);
  for (int trial = 0; trial < 500; ++trial) {
    const Dyadic a = draw_dyadic(random), b = draw_dyadic(random), c = draw_dyadic(random);
    EXPECT_EQ((a * (b + c) - a * b - c * a).sign(), 0);
    EXPECT_EQ((a + b - a).sign(), b.sign());
    EXPECT_EQ((divide_exactly(a * b, b) - a).sign(), 0);
    const double x = random.draw_normal(), y = random.draw_normal();
    EXPECT_NEAR(divide_approximately(Dyadic(x) * a, Dyadic(y) * a), x / y, 1e-14 * std::abs(x / y));
    EXPECT_EQ((Dyadic(x) * Dyadic(y) - Dyadic(x * y) - Dyadic(std::fma(x, y, -(x * y)))).sign(), 0);
  }
}

TEST(ExactInterior, AgreesWithTheFloatingPointLpOnSmallIntegers) {
  Random random(1);
  Monitor monitor;
  int found = 0, empty = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const std::size_t n = 1 + random.draw_index(4), count = 1 + random.draw_index(7);
    Vector lo(n + 1, 0.0), hi(n + 1, 3.0), objective(n + 1, 0.0);
    lo[n] = -100;
    objective[n] = 1;
    LinearProgram program(lo, hi);
    Matrix rows(count, n + 1);
    std::vector<DyadicRow> forms(count);
    for (std::size_t i = 0; i < count; ++i) {
      for (double& entry : rows.row(i)) {
        entry = static_cast<double>(random.draw_index(5)) - 2;
        forms[i].emplace_back(entry);
      }
      Vector row = to_vector(rows.row(i));
      row[n] = -1;
      program.add_at_least(row, -rows(i, n));
    }
    ASSERT_EQ(program.maximize(objective), LpStatus::optimal);
    const ExactInterior exact =
        find_exact_interior(forms, std::vector<Dyadic>(n, Dyadic(3.0)), Deadline(), monitor);
    ASSERT_EQ(exact.status == ExactInterior::Status::found, program.value() > 1e-9);
    ++(exact.point.empty() ? empty : found);
    for (std::size_t i = 0; i < count && !exact.point.empty(); ++i) {
      EXPECT_GT(dot(exact.point, rows.row(i)) + rows(i, n), 0);
    }
    for (const double u : exact.point) EXPECT_TRUE(u > 0 && u < 3);
  }
  EXPECT_GT(std::min(found, empty), 50);
}

}  // namespace
}  // namespace difftree::testing
