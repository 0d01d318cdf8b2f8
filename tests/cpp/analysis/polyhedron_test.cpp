#include "analysis/seminorms/polyhedron.hpp"

#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using namespace detail;

TEST(Polyhedron, IntegralIsAdditiveWhenCutsPassThroughVertices) {
  Random random(4);
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<Polyhedron> parts(1);
    const auto draw_coefficient = [&] {
      return static_cast<double>(random.draw_index(5)) / 3 - 2.0 / 3;
    };
    for (int cut = 0; cut < 7; ++cut) {
      const Form3 form{{draw_coefficient(), draw_coefficient(), draw_coefficient()},
                       draw_coefficient() / 2};
      for (std::size_t i = parts.size(); i-- > 0;) {
        if (parts[i].classify_side(form) != Polyhedron::Side::both) continue;
        parts.push_back(parts[i].clip_below(form.negate_form()));
        parts[i] = parts[i].clip_below(form);
      }
    }
    double integral = 0.0;
    for (const Polyhedron& part : parts)
      integral += integrate_absolute_value(part, {{1, 0, 0}, -0.25});
    EXPECT_NEAR(integral, (0.25 * 0.25 + 0.75 * 0.75) / 2, 1e-13);
  }
}

}  // namespace
}  // namespace difftree::testing
