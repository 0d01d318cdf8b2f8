#include "geometry/hyperplane.hpp"

#include "geometry/polytope.hpp"

namespace difftree::detail {
namespace {

// Equal normals differ by a few units of round-off after a change of units.
constexpr double kParallelTolerance = 32 * kEpsilon;

}  // namespace

Hyperplane::Hyperplane(VectorView normal, double threshold, const Box& box)
    : normal_(normal),
      threshold_(threshold),
      box_(box),
      axis_(find_single_free_input(normal, box)),
      dual_(normal.size()) {
  if (axis_) {
    dual_[*axis_] = 1.0;
  } else {
    const double size = compute_range_width(normal, box);
    for (std::size_t j = 0; j < normal.size(); ++j) {
      const double width = box.hi[j] - box.lo[j];
      dual_[j] = normal[j] * width / size * width;
    }
  }
  dual_dot_normal_ = dot(dual_, normal);
}

double Hyperplane::remove_normal_component(AffineForm& form) const {
  const double multiple = dot(dual_, form.slope) / dual_dot_normal_;
  if (multiple == 0) return 0.0;
  add_scaled(form.slope, -multiple, normal_);
  form.offset += multiple * threshold_;
  if (axis_) form.slope[*axis_] = 0.0;
  return multiple;
}

void Hyperplane::classify_split(VectorView normal, double threshold, Crossing& crossing) const {
  using Kind = Crossing::Kind;
  AffineForm& form = crossing.form;
  form.slope.assign(normal.begin(), normal.end());
  form.offset = -threshold;
  const double multiple = remove_normal_component(form);
  crossing.kind = Kind::crosses;
  if (multiple == 0 || compute_range_width(form.slope, box_) >
                           kParallelTolerance * compute_range_width(normal, box_))
    return;

  // Identical normals give identical dot products, so their thresholds compare exactly.
  const bool identical = std::abs(multiple) == 1 && max_abs(form.slope) == 0;
  const double round_off =
      identical ? 0.0 : 4 * kEpsilon * (compute_term_magnitude(normal, box_) + std::abs(threshold));
  const double value = form(box_.lo);
  if (std::abs(value) > round_off) {
    crossing.kind = value < 0 ? Kind::all_left : Kind::all_right;
  } else {
    crossing.kind = multiple > 0 ? Kind::same_way : Kind::opposite_way;
  }
}

}  // namespace difftree::detail
