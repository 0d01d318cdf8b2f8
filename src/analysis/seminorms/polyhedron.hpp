#pragma once

// Convex bodies and polygons within the unit cube, in vertex representation for exact volumes.
// Fewer than three inputs are padded: an area becomes the volume of its prism.

#include <array>
#include <span>
#include <vector>

#include "geometry/affine_form.hpp"

namespace difftree::detail {

using Point3 = std::array<double, 3>;
using Polygon = std::vector<Point3>;  ///< Vertices in order around it.

/// slope . z + offset
struct Form3 {
  Point3 slope{};
  double offset = 0.0;

  double operator()(const Point3& z) const {
    return slope[0] * z[0] + slope[1] * z[1] + slope[2] * z[2] + offset;
  }
  Form3 negate_form() const { return {{-slope[0], -slope[1], -slope[2]}, -offset}; }
};

/// slope . x + offset in the coordinates z that run from 0 to 1 along a box's free inputs, of which
/// there are at most three.
Form3 map_to_unit_cube(VectorView slope, double offset, const Box& box);

/// A volume or an area, with its centre of mass.
struct Mass {
  double size = 0.0;
  Point3 centre{};
};

class Polyhedron {
 public:
  enum class Side { below, above, both };

  /// The unit cube.
  Polyhedron();

  /// Returns the side of form == 0 on which the body lies, up to round-off.
  Side classify_side(const Form3& form) const;
  /// The part where form <= 0.
  Polyhedron clip_below(const Form3& form) const;
  /// The part where form == 0.
  Polygon compute_section(const Form3& form) const;
  Mass compute_mass() const;
  std::size_t corner_count() const { return corners_.size(); }

 private:
  Polyhedron(Polygon corners, std::vector<std::size_t> face_ends);
  std::span<const Point3> get_face(std::size_t index) const;

  Polygon corners_;  // Concatenated faces, so a vertex appears once for each face that has it.
  std::vector<std::size_t> face_ends_;
};

/// The integrals of |form|.
double integrate_absolute_value(const Polyhedron& body, const Form3& form);
double integrate_absolute_value(const Polygon& polygon, const Form3& form);

}  // namespace difftree::detail
