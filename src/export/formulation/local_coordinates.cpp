#include "export/formulation/local_coordinates.hpp"

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

// Round-off can hide that a polytope touches a face of its box, and a redundant row is harmless.
constexpr double kContactTolerance = 1e-6;
// Faces are normalized by the extent of their polytope, but by at least this value, which limits
// the amplification of round-off.
constexpr double kMinFaceScale = 1e-4;
// A smaller pivot would make the coordinates nearly parallel.
constexpr double kMinPivot = 0.1;

// Along one input, the polytope lies in u = corner + extent * v with 0 <= v <= 1.
struct Axis {
  std::size_t input = 0;
  double corner = 0.0;
  double extent = 0.0;
  // How many of v >= 0 and v <= 1, in that order, are not implied by the other faces.
  int essential_bound_count = 0;
};

Axis compute_axis(const CellShape& shape, const Box& box, std::size_t j) {
  const double width = box.hi[j] - box.lo[j];
  if (width == 0) return {j};
  const auto normalize = [&](double x) { return (x - box.lo[j]) / width; };
  const double lo = normalize(shape.extent.lo[j]), hi = normalize(shape.extent.hi[j]);
  const bool touches_lo = lo <= normalize(shape.box.lo[j]) + kContactTolerance;
  const bool touches_hi = hi >= normalize(shape.box.hi[j]) - kContactTolerance;
  if (touches_hi && !touches_lo) return {j, hi, lo - hi, 1};
  return {j, lo, hi - lo, touches_lo ? (touches_hi ? 2 : 1) : 0};
}

bool is_input_used(std::size_t j, const HalfSpaces& faces, const std::vector<UnitForm>& outputs) {
  for (std::size_t i = 0; i < faces.h.size(); ++i) {
    if (faces.G(i, j) != 0) return true;
  }
  return std::ranges::any_of(outputs, [&](const UnitForm& form) { return form.slopes[j] != 0; });
}

// Makes the slack of `face` the coordinate in `column`.
void pivot_on_face(LocalCoordinates& local, std::size_t face, std::size_t column) {
  const Vector pivot_row = to_vector(local.faces.row(face));
  for (Matrix* forms : {&local.faces, &local.inputs, &local.outputs}) {
    for (std::size_t i = 0; i < forms->rows(); ++i) {
      const double factor = -(*forms)(i, column) / pivot_row[column];
      if (factor == 0) continue;
      add_scaled(forms->row(i), factor, pivot_row);
      (*forms)(i, column) = factor;
    }
  }
}

// Replaces each coordinate whose bound v >= 0 is redundant by the slack of a face.
void substitute_face_slacks(LocalCoordinates& local, const std::vector<Axis>& axes) {
  const Matrix original = local.faces;
  std::vector<bool> is_substituted(original.rows(), false);
  for (std::size_t a = 0; a < axes.size(); ++a) {
    if (axes[a].essential_bound_count > 0) continue;
    const auto get_pivot = [&](std::size_t i) {
      return is_substituted[i] ? 0.0 : std::abs(local.faces(i, 1 + a));
    };
    std::size_t best = 0;
    for (std::size_t i = 1; i < original.rows(); ++i) {
      if (get_pivot(i) > get_pivot(best)) best = i;
    }
    if (original.rows() == 0 || get_pivot(best) < kMinPivot) continue;
    pivot_on_face(local, best, 1 + a);
    is_substituted[best] = true;
    local.upper_bounds[a] = 0;
    for (const double entry : original.row(best)) local.upper_bounds[a] += std::abs(entry);
  }
  Matrix remaining;
  for (std::size_t i = 0; i < original.rows(); ++i) {
    if (!is_substituted[i]) remaining.append_row(local.faces.row(i));
  }
  local.faces = std::move(remaining);
}

}  // namespace

LocalCoordinates compute_local_coordinates(const CellShape& shape,
                                           const std::vector<UnitForm>& outputs, const Box& box) {
  const std::size_t p = box.lo.size();
  const HalfSpaces faces = to_unit_coordinates(shape.rows, box);
  LocalCoordinates local;
  local.free_widths.resize(p);
  Vector corner(p);
  std::vector<Axis> axes;
  for (std::size_t j = 0; j < p; ++j) {
    const Axis axis = compute_axis(shape, box, j);
    const bool has_coordinate = axis.extent != 0 && is_input_used(j, faces, outputs);
    corner[j] = axis.corner + (has_coordinate ? 0 : std::min(axis.extent, 0.0));
    local.free_widths[j] = has_coordinate ? 0 : std::abs(axis.extent);
    if (has_coordinate) axes.push_back(axis);
  }
  const auto to_local = [&](VectorView slopes, double constant) {
    Vector form{constant + dot(slopes, corner)};
    for (const Axis& axis : axes) form.push_back(slopes[axis.input] * axis.extent);
    return form;
  };
  for (std::size_t i = 0; i < faces.h.size(); ++i) {
    Vector face = to_local(faces.G.row(i), -faces.h[i]);
    scale(face, 1 / std::max(max_abs(VectorView(face).subspan(1)), kMinFaceScale));
    local.faces.append_row(face);
  }
  for (const UnitForm& output : outputs) {
    local.outputs.append_row(to_local(output.slopes, static_cast<double>(output.constant)));
  }
  local.inputs = Matrix(p, 1 + axes.size());
  for (std::size_t j = 0; j < p; ++j) local.inputs(j, 0) = corner[j];
  for (std::size_t a = 0; a < axes.size(); ++a) local.inputs(axes[a].input, 1 + a) = axes[a].extent;
  local.upper_bounds.assign(axes.size(), 1.0);
  substitute_face_slacks(local, axes);
  for (std::size_t a = 0; a < axes.size(); ++a) {
    if (axes[a].essential_bound_count < 2) continue;
    Vector upper_bound_row(1 + axes.size());
    upper_bound_row[0] = -1;
    upper_bound_row[1 + a] = 1;
    local.faces.append_row(upper_bound_row);
  }
  return local;
}

}  // namespace difftree::detail
