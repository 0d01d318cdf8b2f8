#include "certification/constraints/network_curvature.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "geometry/affine_form.hpp"
#include "geometry/leaf_cells.hpp"
#include "linalg/eigendecomposition.hpp"
#include "models/relu_network.hpp"

namespace difftree::detail {
namespace {

// Kinks that are closer than this fraction of the box coincide.
constexpr double kKinkResolution = 1e-11;

// The point of the region's face `kink` == 0 that is farthest from its other faces.
std::optional<Vector> find_kink_centre(const AffineForm& kink, const Box& box,
                                       const HalfSpaces& rows) {
  const std::size_t p = box.lo.size();
  const Vector half_widths = compute_half_widths(box);
  const auto multiply_scaled = [&](VectorView a, VectorView b) {
    double sum = 0.0;
    for (std::size_t j = 0; j < p; ++j) {
      if (box.lo[j] < box.hi[j]) sum += a[j] * b[j] * square(half_widths[j]);
    }
    return sum;
  };
  Box variables = box;
  variables.lo.push_back(0.0);
  variables.hi.push_back(1.0);
  LinearProgram program(variables.lo, variables.hi);
  program.add_row(kink.slope, -kink.offset, -kink.offset);
  const auto add_face = [&](Vector normal, double limit) {
    Vector tangential = normal;
    add_scaled(tangential,
               -multiply_scaled(normal, kink.slope) / multiply_scaled(kink.slope, kink.slope),
               kink.slope);
    normal.push_back(std::sqrt(multiply_scaled(tangential, tangential)));
    program.add_at_most(normal, limit);
  };
  for (std::size_t i = 0; i < rows.h.size(); ++i) add_face(to_vector(rows.G.row(i)), rows.h[i]);
  for (std::size_t j = 0; j < p; ++j) {
    for (const double sign : {1.0, -1.0}) {
      Vector normal(p);
      normal[j] = sign;
      add_face(std::move(normal), sign > 0 ? box.hi[j] : -box.lo[j]);
    }
  }
  Vector objective(p + 1);
  objective[p] = 1.0;
  if (program.maximize(objective) == LpStatus::infeasible || program.value() <= kKinkResolution) {
    return std::nullopt;
  }
  return to_vector(program.point().first(p));
}

// The one-sided derivative of the output. A unit within `margins` of its kink is on it.
double differentiate_one_sided(const FlatNetwork& network, const NetworkPoint& point,
                               VectorView margins, Vector tangents) {
  tangents.resize(network.value_count());
  for (std::size_t unit = 0; unit < network.unit_count(); ++unit) {
    const AffineFormView& form = network.preactivations[unit];
    const double z = point.preactivations[unit], band = network.bands[unit];
    const double tangent = dot(form.weights, VectorView(tangents).subspan(form.first));
    tangents[network.inputs + unit] = band == 0 && std::abs(z) <= margins[unit]
                                          ? std::max(tangent, 0.0)
                                          : evaluate_smooth_hinge_slope(z, band) * tangent;
  }
  return dot(network.outputs[0].weights, VectorView(tangents).subspan(network.outputs[0].first));
}

// The direction of least curvature within the smoothing bands that contain `point`.
ShapeViolation find_concave_direction(const FlatNetwork& network, const NetworkPoint& point,
                                      VectorView slopes, const Matrix& gradients, const Box& box) {
  const std::size_t p = network.inputs;
  Vector adjoints(network.value_count()), scaled(p);
  expand_coefficients(network.outputs[0], adjoints);
  backpropagate_adjoints(network, slopes, adjoints);
  Matrix hessian(p, p);
  for (std::size_t unit = 0; unit < network.unit_count(); ++unit) {
    if (std::abs(point.preactivations[unit]) >= network.bands[unit]) continue;
    for (std::size_t j = 0; j < p; ++j) scaled[j] = gradients(unit, j) * (box.hi[j] - box.lo[j]);
    for (std::size_t j = 0; j < p; ++j) {
      add_scaled(hessian.row(j), adjoints[p + unit] * scaled[j] / (2 * network.bands[unit]),
                 scaled);
    }
  }
  const SymmetricEigen eigen = decompose_symmetric(hessian);
  for (std::size_t j = 0; j < p; ++j) scaled[j] = eigen.vectors(0, j) * (box.hi[j] - box.lo[j]);
  return {-eigen.values[0], to_vector(VectorView(point.values).first(p)), std::move(scaled)};
}

}  // namespace

Box compute_adjoint_ranges(const FlatNetwork& network, const SlopeRanges& slopes) {
  Box ranges{Vector(network.value_count()), {}};
  expand_coefficients(network.outputs[0], ranges.lo);
  ranges.hi = ranges.lo;
  for (std::size_t unit = network.unit_count(); unit-- > 0;) {
    const double lo = ranges.lo[network.inputs + unit], hi = ranges.hi[network.inputs + unit];
    const double low = std::min(slopes.lo[unit] * lo, slopes.hi[unit] * lo);
    const double high = std::max(slopes.lo[unit] * hi, slopes.hi[unit] * hi);
    const AffineFormView& form = network.preactivations[unit];
    for (std::size_t i = 0; i < form.weights.size(); ++i) {
      const double weight = form.weights[i];
      ranges.lo[form.first + i] += weight * (weight > 0 ? low : high);
      ranges.hi[form.first + i] += weight * (weight > 0 ? high : low);
    }
  }
  return ranges;
}

std::vector<std::size_t> list_concave_units(const FlatNetwork& network, const Region& region,
                                            const Box& adjoints, double tolerance) {
  std::vector<std::size_t> units;
  for (std::size_t unit = 0; unit < network.unit_count(); ++unit) {
    const double lo = region.preactivations.lo[unit], hi = region.preactivations.hi[unit];
    if (lo <= network.bands[unit] && hi >= -network.bands[unit] &&
        -adjoints.lo[network.inputs + unit] * (hi - lo) > tolerance) {
      units.push_back(unit);
    }
  }
  return units;
}

ShapeViolation find_concave_bend(const FlatNetwork& network, const Region& region,
                                 const HalfSpaces& rows, VectorView centre,
                                 std::span<const std::size_t> concave_units) {
  const Box& box = region.box;
  NetworkPoint inside, on_kink;
  inside.evaluate(network, centre);
  Vector slopes(network.unit_count()), margins(network.unit_count());
  for (std::size_t unit = 0; unit < slopes.size(); ++unit) {
    slopes[unit] = evaluate_smooth_hinge_slope(inside.preactivations[unit], network.bands[unit]);
  }
  Matrix gradients;
  compute_preactivation_gradients(network, slopes, network.unit_count(), gradients);
  ShapeViolation worst;
  if (network.smoothed) worst = find_concave_direction(network, inside, slopes, gradients, box);
  for (const std::size_t unit : concave_units) {
    const VectorView normal = gradients.row(unit);
    const double width = compute_range_width(normal, box);
    if (network.bands[unit] > 0 || width == 0) continue;
    const AffineForm kink{to_vector(normal), inside.preactivations[unit] - dot(normal, centre)};
    std::optional<Vector> x = find_kink_centre(kink, box, rows);
    // A kink along a side of the box has no point beyond it.
    const double maximum = maximize_over_box(normal, box) + kink.offset;
    if (!x || std::min(maximum, width - maximum) <= kKinkResolution * width) continue;
    on_kink.evaluate_with_errors(network, *x);
    for (std::size_t other = 0; other < margins.size(); ++other) {
      margins[other] = kKinkResolution * compute_range_width(gradients.row(other), box) +
                       4 * on_kink.errors[network.inputs + other];
    }
    Vector direction(network.inputs);
    for (std::size_t j = 0; j < direction.size(); ++j) {
      direction[j] = normal[j] * square(box.hi[j] - box.lo[j]) / width;
    }
    double excess = -differentiate_one_sided(network, on_kink, margins, direction);
    scale(direction, -1.0);
    excess -= differentiate_one_sided(network, on_kink, margins, direction);
    if (excess > worst.excess) worst = {excess, std::move(*x), std::move(direction)};
  }
  return worst;
}

}  // namespace difftree::detail
