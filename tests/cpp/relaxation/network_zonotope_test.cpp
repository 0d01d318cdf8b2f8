#include "relaxation/network_zonotope.hpp"

#include <algorithm>
#include <array>

#include "certification/lipschitz/box_jacobian_bounds.hpp"
#include "certification/lipschitz/jacobian_bounds.hpp"
#include "certification/lipschitz/slope.hpp"
#include "optimization/box_objective_bounds.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using namespace detail;

// Input 1 is fixed in every third box.
Box draw_zonotope_box(std::size_t input_count, int trial, Random& random) {
  Box box{Vector(input_count), Vector(input_count)};
  for (std::size_t j = 0; j < input_count; ++j) {
    box.lo[j] = random.draw_uniform(-1.0, 0.0);
    const double width = std::exp2(-trial * trial / 4.0) * random.draw_uniform(0.5, 2.0);
    box.hi[j] = box.lo[j] + (j == 1 && trial % 3 == 0 ? 0.0 : width);
  }
  return box;
}

// Half of the coordinates are on the box's faces, where the bounds are tightest.
Vector draw_zonotope_point(const Box& box, Random& random) {
  Vector x(box.lo.size());
  for (std::size_t j = 0; j < x.size(); ++j) {
    x[j] = std::clamp(box.lo[j] + (box.hi[j] - box.lo[j]) * random.draw_uniform(-0.5, 1.5),
                      box.lo[j], box.hi[j]);
  }
  return x;
}

bool is_point_in_box(VectorView x, const Box& box) {
  for (std::size_t j = 0; j < x.size(); ++j) {
    if (x[j] < box.lo[j] || x[j] > box.hi[j]) return false;
  }
  return true;
}

// The incumbent and the constraint's limit are the outputs at the box's midpoint.
void expect_objective_bounds_hold(NetworkZonotope& zonotope, const FlatNetwork& network,
                                  const Box& box, std::span<const UnitPhase> phases,
                                  Random& random) {
  NetworkPoint point;
  point.evaluate(network, compute_midpoint(box));
  const double best_value = network.outputs[0](point.values);
  const AffineConstraintView constraint{network.outputs[1], -kInfinity,
                                        network.outputs[1](point.values)};
  BoxObjectiveBounds bounds;
  const double free_bound =
      bounds.compute_bound(zonotope, network.outputs[0], {}, -kInfinity).bound;
  ASSERT_EQ(zonotope.get_box(), box);
  const double constrained_bound =
      bounds.compute_bound(zonotope, network.outputs[0], {&constraint, 1}, best_value).bound;
  for (int sample = 0; sample < 30; ++sample) {
    const Vector x = draw_zonotope_point(box, random);
    point.evaluate(network, x);
    for (std::size_t unit = 0; unit < phases.size(); ++unit) {
      ASSERT_NE(phases[unit],
                point.preactivations[unit] > 0 ? UnitPhase::inactive : UnitPhase::active);
    }
    const double value = network.outputs[0](point.values);
    const bool is_feasible = constraint.form(point.values) <= constraint.hi;
    ASSERT_LE(value, is_feasible ? constrained_bound : free_bound);
    ASSERT_TRUE(!is_feasible || value <= best_value || is_point_in_box(x, zonotope.get_box()));
  }
}

// The bound holds for any phases of the unstable units, so a local search looks for the worst ones.
void expect_slope_bound_holds(NetworkZonotope& zonotope, const FlatNetwork& network,
                              std::span<const UnitPhase> phases, Norm norm, Random& random) {
  const double bound = BoxJacobianBounds(network, norm).compute_bound(zonotope, 0, 0.0).bound;
  Vector slopes(phases.size()), adjoints;
  std::vector<std::size_t> unstable_units;
  for (std::size_t unit = 0; unit < phases.size(); ++unit) {
    slopes[unit] = phases[unit] == UnitPhase::inactive ? 0.0 : 1.0;
    if (phases[unit] == UnitPhase::unstable) unstable_units.push_back(unit);
  }
  Matrix jacobian;
  const auto compute_slope = [&] {
    compute_jacobian(network, slopes, list_free_inputs(zonotope.get_box()), adjoints, jacobian);
    return compute_operator_norm(
        norm == Norm::max ? MatrixView(jacobian).slice_rows(0, 1).copy() : jacobian, norm);
  };
  double max_slope = compute_slope();
  random.shuffle(unstable_units);
  for (const std::size_t unit : unstable_units) {
    slopes[unit] = 0.0;
    const double slope = compute_slope();
    if (slope <= max_slope) slopes[unit] = 1.0;
    max_slope = std::max(max_slope, slope);
  }
  EXPECT_LE(max_slope, bound);
  const bool is_exact = unstable_units.empty() && norm == Norm::two;
  EXPECT_LE(bound, max_slope * (is_exact ? 1.001 : 10.0));
}

TEST(NetworkZonotope, BoundsContainSampledValuesAndSlopesOnEveryTarget) {
  for_each_target([] {
    Random random(3);
    Monitor monitor;
    const Deadline deadline;
    for (const std::size_t input_count : {2U, 5U, 12U}) {
      for (const bool skip : {false, true}) {
        const Model model = make_random_network_model({input_count, 21, 18, 15, 6}, skip, random);
        const FlatNetwork network(*model.get_network());
        NetworkZonotope zonotope(network, deadline, monitor);
        for (int trial = 0; trial < 13; ++trial) {
          const Box box = draw_zonotope_box(input_count, trial, random);
          std::vector<UnitPhase> phases(network.unit_count());
          ASSERT_TRUE(zonotope.enclose_box(box, phases));
          const Norm norm = std::array{Norm::two, Norm::one, Norm::two, Norm::max}[trial % 4];
          expect_slope_bound_holds(zonotope, network, phases, norm, random);
          expect_objective_bounds_hold(zonotope, network, box, phases, random);
        }
      }
    }
  });
}

}  // namespace
}  // namespace difftree::testing
