#include "analysis/seminorms/polyhedron.hpp"

#include <utility>

namespace difftree::detail {
namespace {

// Relative to a form's range over the cube. It prevents clipping a face by its own plane.
constexpr double kRelativeTolerance = 1e-13;

Point3 subtract_points(const Point3& a, const Point3& b) {
  return {a[0] - b[0], a[1] - b[1], a[2] - b[2]};
}

Point3 compute_cross_product(const Point3& a, const Point3& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

// Adds a simplex to a Mass whose centre still holds the first moment.
void add_simplex(Mass& mass, double size, std::initializer_list<Point3> vertices) {
  mass.size += size;
  for (const Point3& vertex : vertices) {
    add_scaled(mass.centre, size / static_cast<double>(vertices.size()), vertex);
  }
}

Mass normalize_moment(Mass mass) {
  if (mass.size > 0) scale(mass.centre, 1 / mass.size);
  return mass;
}

// Appends the part of a polygon where form <= 0 to `retained`, and where its edges cross to
// `crossings`.
void clip_polygon(std::span<const Point3> polygon, const Form3& form, Polygon& retained,
                  Polygon& crossings) {
  for (std::size_t i = 0; i < polygon.size(); ++i) {
    const Point3& from = polygon[i];
    const Point3& to = polygon[i + 1 < polygon.size() ? i + 1 : 0];
    const bool from_inside = form(from) <= 0;
    if (from_inside) retained.push_back(from);
    if (from_inside == (form(to) <= 0)) continue;
    // Always from the inner end, so that both faces of an edge get bitwise the same point.
    Point3 point = from_inside ? from : to;
    const Point3& outer = from_inside ? to : from;
    add_scaled(point, form(point) / (form(point) - form(outer)), subtract_points(outer, point));
    retained.push_back(point);
    crossings.push_back(point);
  }
}

// Andrew's monotone chain, projected along the largest component of `normal`.
Polygon compute_convex_hull(Polygon points, const Point3& normal) {
  if (points.size() < 3) return {};
  std::size_t normal_axis = 0;
  for (std::size_t axis = 1; axis < 3; ++axis) {
    if (std::abs(normal[axis]) > std::abs(normal[normal_axis])) normal_axis = axis;
  }
  const std::size_t u = (normal_axis + 1) % 3, v = (normal_axis + 2) % 3;
  std::sort(points.begin(), points.end(), [&](const Point3& a, const Point3& b) {
    return a[u] < b[u] || (a[u] == b[u] && a[v] < b[v]);
  });
  Polygon hull;
  hull.reserve(points.size());
  for (int chain = 0; chain < 2; ++chain) {
    const std::size_t start = hull.size();
    for (const Point3& point : points) {
      while (hull.size() >= start + 2) {
        const Point3& pivot = hull[hull.size() - 2];
        if (compute_cross_product(subtract_points(hull.back(), pivot),
                                  subtract_points(point, pivot))[normal_axis] > 0)
          break;
        hull.pop_back();
      }
      hull.push_back(point);
    }
    hull.pop_back();
    std::reverse(points.begin(), points.end());
  }
  return hull;
}

Mass compute_polygon_mass(const Polygon& polygon) {
  Mass mass;
  for (std::size_t i = 2; i < polygon.size(); ++i) {
    const Point3 &a = polygon[0], &b = polygon[i - 1], &c = polygon[i];
    add_simplex(mass, norm(compute_cross_product(subtract_points(b, a), subtract_points(c, a))) / 2,
                {a, b, c});
  }
  return normalize_moment(mass);
}

double integrate_form(const Mass& mass, const Form3& form) { return mass.size * form(mass.centre); }

}  // namespace

Form3 map_to_unit_cube(VectorView slope, double offset, const Box& box) {
  Form3 form{{}, dot(slope, box.lo) + offset};
  for (std::size_t j = 0, axis = 0; j < slope.size(); ++j) {
    if (box.lo[j] < box.hi[j]) form.slope.at(axis++) = slope[j] * (box.hi[j] - box.lo[j]);
  }
  return form;
}

Polyhedron::Polyhedron() {
  for (std::size_t axis = 0; axis < 3; ++axis) {
    for (const double level : {0.0, 1.0}) {
      for (int corner = 0; corner < 4; ++corner) {
        Point3& point = corners_.emplace_back();
        point[axis] = level;
        point[(axis + 1) % 3] = corner == 1 || corner == 2 ? 1.0 : 0.0;
        point[(axis + 2) % 3] = corner >= 2 ? 1.0 : 0.0;
      }
      face_ends_.push_back(corners_.size());
    }
  }
}

Polyhedron::Polyhedron(Polygon corners, std::vector<std::size_t> face_ends)
    : corners_(std::move(corners)), face_ends_(std::move(face_ends)) {}

std::span<const Point3> Polyhedron::get_face(std::size_t index) const {
  const std::size_t start = index == 0 ? 0 : face_ends_[index - 1];
  return std::span(corners_).subspan(start, face_ends_[index] - start);
}

Polyhedron::Side Polyhedron::classify_side(const Form3& form) const {
  double lowest = kInfinity, highest = -kInfinity;
  for (const Point3& corner : corners_) {
    const double value = form(corner);
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
  const double tolerance = kRelativeTolerance * max_abs(form.slope);
  if (lowest < -tolerance && highest > tolerance) return Side::both;
  return highest > -lowest ? Side::above : Side::below;
}

Polyhedron Polyhedron::clip_below(const Form3& form) const {
  const Side side = classify_side(form);
  if (side == Side::below) return *this;
  Polyhedron part({}, {});
  if (side == Side::above) return part;
  Polygon crossings;
  crossings.reserve(corners_.size());
  part.corners_.reserve(2 * corners_.size());
  part.face_ends_.reserve(face_ends_.size() + 1);
  const auto end_face = [&part](std::size_t start) {
    if (part.corners_.size() >= start + 3) {
      part.face_ends_.push_back(part.corners_.size());
    } else {
      part.corners_.resize(start);
    }
  };
  for (std::size_t index = 0; index < face_ends_.size(); ++index) {
    const std::size_t start = part.corners_.size();
    clip_polygon(get_face(index), form, part.corners_, crossings);
    end_face(start);
  }
  const Polygon cap = compute_convex_hull(std::move(crossings), form.slope);
  part.corners_.insert(part.corners_.end(), cap.begin(), cap.end());
  end_face(part.corners_.size() - cap.size());
  return part;
}

Polygon Polyhedron::compute_section(const Form3& form) const {
  Polygon retained, crossings;
  for (std::size_t index = 0; index < face_ends_.size(); ++index) {
    clip_polygon(get_face(index), form, retained, crossings);
  }
  return compute_convex_hull(std::move(crossings), form.slope);
}

// The body is convex, so the pyramids from any one vertex to the faces partition it.
Mass Polyhedron::compute_mass() const {
  Mass mass;
  for (std::size_t index = 1; index < face_ends_.size(); ++index) {
    const std::span<const Point3> base = get_face(index);
    for (std::size_t i = 2; i < base.size(); ++i) {
      const Point3 &apex = corners_[0], &a = base[0], &b = base[i - 1], &c = base[i];
      const double volume =
          std::abs(dot(compute_cross_product(subtract_points(b, a), subtract_points(c, a)),
                       subtract_points(apex, a))) /
          6;
      add_simplex(mass, volume, {apex, a, b, c});
    }
  }
  return normalize_moment(mass);
}

double integrate_absolute_value(const Polyhedron& body, const Form3& form) {
  return std::abs(integrate_form(body.compute_mass(), form) -
                  2 * integrate_form(body.clip_below(form).compute_mass(), form));
}

double integrate_absolute_value(const Polygon& polygon, const Form3& form) {
  Polygon negative, crossings;
  clip_polygon(polygon, form, negative, crossings);
  return integrate_form(compute_polygon_mass(polygon), form) -
         2 * integrate_form(compute_polygon_mass(negative), form);
}

}  // namespace difftree::detail
