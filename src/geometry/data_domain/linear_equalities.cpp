#include "geometry/data_domain/linear_equalities.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/vectors.hpp"
#include "geometry/data_domain/box_coordinates.hpp"

namespace difftree::detail {
namespace {

// A slab that holds more of the box than this is a correlation, not an equality.
constexpr double kMaxSlabVolume = 0.1;

// An upper bound on the volume of any slab along `normal` that is as thick as the points' range:
// no section of the unit cube has an area above sqrt(2).
double bound_slab_volume(const Matrix& columns, VectorView normal) {
  Vector projections;
  project_columns(columns, normal, projections);
  const auto [lo, hi] = std::ranges::minmax(projections);
  return std::max(hi - lo, kEpsilon) * std::numbers::sqrt2 / norm(normal);
}

// Whether uniform points are unlikely to fit in such a slab, when `fitted_count` of them can be
// placed in it by the choice of its parameters.
bool is_significant_slab(const Matrix& columns, VectorView normal, std::size_t fitted_count) {
  const std::size_t n = columns.cols();
  const double volume = bound_slab_volume(columns, normal);
  if (n <= fitted_count || !(volume < kMaxSlabVolume)) return false;
  double log_probability = static_cast<double>(n - fitted_count) * std::log(volume);
  for (std::size_t i = 0; i < fitted_count; ++i) log_probability += std::log((n - i) / (i + 1.0));
  return log_probability < std::log(kFalseCutProbability);
}

// Gauss-Jordan elimination, which separates equalities on disjoint inputs, followed by rounding
// each coefficient to a multiple of its pivot in the user's units.
std::vector<Vector> round_to_integer_normals(std::vector<Vector> normals, VectorView widths) {
  for (Vector& normal : normals) {
    const auto largest = std::ranges::max_element(normal, {}, [](double v) { return std::abs(v); });
    const auto pivot = static_cast<std::size_t>(largest - normal.begin());
    scale(normal, widths[pivot] / normal[pivot]);
    for (Vector& other : normals) {
      if (&other != &normal) add_scaled(other, -other[pivot] / normal[pivot], normal);
    }
  }
  for (Vector& normal : normals) {
    for (std::size_t j = 0; j < normal.size(); ++j) {
      normal[j] = std::round(normal[j] / widths[j]) * widths[j];
    }
    normalize_normal(normal);
  }
  return normals;
}

// The component of `normal`, scaled to length 1, that is orthogonal to the orthonormal `basis`.
Vector remove_span(Vector normal, const std::vector<Vector>& basis) {
  scale(normal, 1 / norm(normal));
  for (const Vector& direction : basis) add_scaled(normal, -dot(normal, direction), direction);
  return normal;
}

}  // namespace

std::vector<Vector> extract_linear_equalities(const Matrix& columns, VectorView widths,
                                              std::vector<Vector>& principal_axes) {
  constexpr double kMinIndependentComponent = 0.2;
  const std::size_t q = columns.rows(), n = columns.cols();
  std::vector<Vector> thin_axes;
  std::erase_if(principal_axes, [&](const Vector& axis) {
    if (!is_significant_slab(columns, axis, q)) return false;
    thin_axes.push_back(axis);
    return true;
  });

  std::vector<Vector> equalities, basis;
  double integer_volume = 0.0;
  const auto add_integer_normal = [&](Vector normal, std::size_t fitted_count) {
    Vector component = remove_span(normal, basis);
    if (norm(component) < kMinIndependentComponent) return;
    if (!is_significant_slab(columns, normal, fitted_count)) return;
    scale(component, 1 / norm(component));
    basis.push_back(std::move(component));
    integer_volume = std::max(integer_volume, bound_slab_volume(columns, normal));
    equalities.push_back(std::move(normal));
  };
  Vector sum_normal = to_vector(widths);
  normalize_normal(sum_normal);
  add_integer_normal(std::move(sum_normal), 1);
  for (Vector& normal : round_to_integer_normals(thin_axes, widths)) {
    add_integer_normal(std::move(normal), q);
  }

  // A fitted axis is thinner than the true equality, the more so the fewer the points.
  for (Vector& axis : thin_axes) {
    const double overfit_factor = 2 * square(static_cast<double>(n) / static_cast<double>(n - q));
    if (norm(remove_span(axis, basis)) >= kMinIndependentComponent ||
        overfit_factor * bound_slab_volume(columns, axis) + 1e-9 < integer_volume) {
      equalities.push_back(std::move(axis));
    }
  }
  return equalities;
}

}  // namespace difftree::detail
