#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "difftree/geometry.hpp"
#include "difftree/labels.hpp"
#include "geometry/affine_form.hpp"
#include "geometry/domain_tolerance.hpp"
#include "geometry/leaf_selection.hpp"
#include "geometry/slabs.hpp"
#include "models/affine_tree.hpp"

namespace difftree {
namespace {

using namespace detail;

// The leaf's cell with every face moved inwards by delta. `scale` is 0 for fixed inputs.
SearchSpace shrink_cell(const AffineTree& tree, const std::vector<PathStep>& path, Box box,
                        VectorView scale, double delta) {
  const std::size_t p = scale.size();
  HalfSpaces faces{Matrix(0, p), {}};
  Vector row(p), scaled(p);
  for (const auto& [split, left] : path) {
    const double sign = left ? 1.0 : -1.0;
    for (std::size_t j = 0; j < p; ++j) {
      row[j] = sign * tree.normals(split, j);
      scaled[j] = row[j] * scale[j];
    }
    faces.G.append_row(row);
    faces.h.push_back(sign * tree.thresholds[split] - delta * norm(scaled));
  }
  add_scaled(box.lo, delta, scale);
  add_scaled(box.hi, -delta, scale);
  return {std::move(box), std::move(faces)};
}

// The LP's variables are the point, then its distance from x.
std::optional<Vector> find_nearest_point(const SearchSpace& cell, VectorView x, VectorView scale) {
  const std::size_t p = x.size();
  Vector lo = cell.box.lo, hi = cell.box.hi;
  double max_distance = 0.0;
  for (std::size_t j = 0; j < p; ++j) {
    if (lo[j] > hi[j]) return std::nullopt;
    if (scale[j] == 0) continue;
    max_distance = std::max({max_distance, (x[j] - lo[j]) / scale[j], (hi[j] - x[j]) / scale[j]});
  }
  lo.push_back(0.0);
  hi.push_back(2 * max_distance);
  LinearProgram lp(lo, hi);
  for (std::size_t i = 0; i < cell.cuts.h.size(); ++i) {
    lp.add_at_most(cell.cuts.G.row(i), cell.cuts.h[i]);
  }
  Vector row(p + 1);
  for (std::size_t j = 0; j < p; ++j) {
    if (scale[j] == 0) continue;
    row[j] = 1.0;
    row[p] = -scale[j];
    lp.add_at_most(row, x[j]);
    row[p] = scale[j];
    lp.add_at_least(row, x[j]);
    row[j] = 0.0;
  }
  row[p] = 1.0;
  if (lp.minimize(row) == LpStatus::infeasible) return std::nullopt;
  return to_vector(lp.point().first(p));
}

// A max-norm optimum may change every input by the full distance. This reverts the changes that no
// face requires.
void revert_unnecessary_changes(const SearchSpace& cell, VectorView x, VectorSpan point) {
  const HalfSpaces& faces = cell.cuts;
  for (std::size_t j = 0; j < x.size(); ++j) {
    const double moved = point[j];
    point[j] = std::clamp(x[j], cell.box.lo[j], cell.box.hi[j]);
    for (std::size_t i = 0; i < faces.h.size(); ++i) {
      if (faces.G(i, j) * (point[j] - moved) > 0 && dot(faces.G.row(i), point) > faces.h[i]) {
        point[j] = moved;
      }
    }
  }
}

// The nearest point of `cell` within a convex part of the data domain that contains x.
std::optional<Vector> find_nearest_point_in_domain(const SearchSpace& cell,
                                                   const SearchSpace& space, VectorView x,
                                                   VectorView scale) {
  std::optional<Vector> nearest;
  double min_distance = kInfinity;
  for (const SlabList& part : list_convex_parts(space)) {
    const auto is_violated = [&](const Slab& slab) {
      return slab.compute_violation(x) > kDomainTolerance;
    };
    if (std::ranges::any_of(part, is_violated)) continue;
    SearchSpace intersection = cell;
    for (const Slab& slab : part) {
      Vector normal = to_vector(slab.normal);
      intersection.cuts.G.append_row(normal);
      intersection.cuts.h.push_back(slab.hi);
      if (std::isinf(slab.lo)) continue;
      detail::scale(normal, -1.0);
      intersection.cuts.G.append_row(normal);
      intersection.cuts.h.push_back(-slab.lo);
    }
    std::optional<Vector> point = find_nearest_point(intersection, x, scale);
    if (!point) continue;
    revert_unnecessary_changes(intersection, x, *point);
    double distance = 0.0;
    for (std::size_t j = 0; j < x.size(); ++j) {
      if (scale[j] > 0) distance = std::max(distance, std::abs((*point)[j] - x[j]) / scale[j]);
    }
    if (distance >= min_distance) continue;
    min_distance = distance;
    nearest = std::move(point);
  }
  return nearest;
}

}  // namespace

Repair repair_solution(const Model& model, VectorView x, std::int64_t leaf,
                       const RepairOptions& options) {
  require_numeric_inputs(model, "repair_solution");
  const AffineTree tree = get_crisp_tree(model, "repair_solution");
  require(x.size() == model.input_count(), "x has {} values, but the model has {} inputs", x.size(),
          model.input_count());
  require_finite("x", MatrixView::one_row(x), model.inputs.names);
  require_non_negative("delta", options.delta);
  const auto match = std::find(tree.leaf_ids.begin(), tree.leaf_ids.end(), leaf);
  require(match != tree.leaf_ids.end(), "leaf={} is not a leaf of this tree, so no point is in it",
          leaf);
  const auto leaf_index = static_cast<std::size_t>(match - tree.leaf_ids.begin());
  const SearchSpace space = resolve_space(model, options.bounds, Domain::automatic);
  const Box& box = space.box;
  Vector scale = compute_length_scales(model.inputs.scaling, box);
  for (std::size_t j = 0; j < scale.size(); ++j) scale[j] = box.lo[j] < box.hi[j] ? scale[j] : 0.0;

  const TreePaths paths(tree);
  const SearchSpace cell =
      shrink_cell(tree, paths.get_leaf_path(leaf_index), box, scale, options.delta);
  std::optional<Vector> point = find_nearest_point_in_domain(cell, space, x, scale);
  if (!point) point = find_nearest_point_in_domain(cell, {box}, x, scale);
  Polytope members(box, scale);
  paths.push_leaf(leaf_index, members);
  require(point && members.correct_rounding_violation(*point),
          "no point of leaf {} lies delta={} inside its faces and the box", leaf, options.delta);

  Repair repair{std::move(*point), {}};
  Vector step = repair.x;
  add_scaled(step, -1.0, x);
  for (std::size_t k = 0; k < tree.output_count(); ++k) {
    repair.output_change.push_back(dot(get_leaf_slope(tree, leaf_index, k), step));
  }
  return repair;
}

}  // namespace difftree
