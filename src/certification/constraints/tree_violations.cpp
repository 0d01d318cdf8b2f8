#include "certification/constraints/tree_violations.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "certification/constraints/constraint_space.hpp"
#include "geometry/facets.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

constexpr double kLeafRoundOff = 32 * kEpsilon;

Vector prepend_weight(double first, VectorView rest, double factor = 1.0) {
  Vector weights{factor * first};
  for (const double value : rest) weights.push_back(factor * value);
  return weights;
}

// The checks of one constraint.
class TreeChecker {
 public:
  TreeChecker(const AffineTree& tree, const ShapeConstraint& constraint, std::size_t index,
              ShapeTolerance tolerance, const Box& box)
      : constraint_(constraint), index_(index), tolerance_(tolerance), box_(box) {
    const std::vector<std::size_t> outputs = list_nonzero_indices(constraint.outputs);
    forms_.assign(tree.leaf_count(), {Vector(tree.input_count())});
    for (std::size_t leaf = 0; leaf < forms_.size(); ++leaf) {
      for (const std::size_t k : outputs) {
        add_scaled(forms_[leaf].slope, constraint.outputs[k], get_leaf_slope(tree, leaf, k));
        forms_[leaf].offset += constraint.outputs[k] * tree.intercepts(leaf, k);
      }
    }
  }

  void check_leaf(const LeafCell& cell, Polytope& shape, std::vector<TreeViolation>& found) const {
    AffineForm form = forms_[cell.leaf];
    if (constraint_.kind == ShapeKind::slope && !cell.flat) {
      const double excess = dot(form.slope, constraint_.inputs) - constraint_.limit;
      if (excess * compute_chord_length(box_, constraint_.inputs) <= tolerance_.change) return;
      found.push_back({{excess, cell.centre, constraint_.inputs},
                       index_,
                       cell.leaf,
                       std::nullopt,
                       prepend_weight(0.0, constraint_.inputs),
                       -constraint_.limit});
    }
    if (constraint_.kind != ShapeKind::value) return;
    add_scaled(form.slope, 1.0, constraint_.inputs);
    form.offset -= constraint_.limit;
    const double tolerance = tolerance_.value + bound_round_off(cell.leaf);
    if (maximize_over_box(form.slope, shape.box()) + form.offset <= tolerance ||
        !shape.maximize(form.slope) || form(shape.point()) <= tolerance) {
      return;
    }
    const Vector vertex = to_vector(shape.point());
    Vector x = vertex;
    // The vertex may lie on a face that belongs to another leaf.
    if (!shape.correct_rounding_violation(x)) x = move_towards_centre(form, vertex, cell.centre);
    found.push_back({{form(x), x, {}},
                     index_,
                     cell.leaf,
                     std::nullopt,
                     prepend_weight(1.0, vertex),
                     dot(constraint_.inputs, vertex) - constraint_.limit});
  }

  void check_facet(const FacetVisit& visit, std::vector<TreeViolation>& found) const {
    const VectorView normal = visit.plane.normal();
    if (constraint_.kind == ShapeKind::slope) {
      const double rate = dot(normal, constraint_.inputs);
      if (rate != 0) check_jump(visit, rate > 0 ? 1.0 : -1.0, constraint_.inputs, found);
    }
    if (constraint_.kind != ShapeKind::curvature) return;
    Vector direction(normal.size());
    for (std::size_t j = 0; j < normal.size(); ++j) {
      direction[j] = normal[j] * square(box_.hi[j] - box_.lo[j]);
    }
    scale(direction, 1 / compute_range_width(normal, box_));
    for (const double sign : {1.0, -1.0}) check_jump(visit, sign, direction, found);
    const Facet& facet = visit.facet;
    const double excess =
        dot(forms_[facet.left].slope, direction) - dot(forms_[facet.right].slope, direction);
    // A split along a side of the box leaves a flat leaf, whose slope across it is never used.
    const double width = compute_range_width(normal, box_);
    const double beyond = maximize_over_box(normal, box_) - visit.plane.threshold();
    if (excess <= tolerance_.change || std::min(beyond, width - beyond) <= 1e-11 * width) return;
    found.push_back({{excess, facet.centre, direction},
                     index_,
                     facet.left,
                     facet.right,
                     prepend_weight(0.0, direction)});
  }

 private:
  double bound_round_off(std::size_t leaf) const {
    return kLeafRoundOff *
           (compute_term_magnitude(forms_[leaf].slope, box_) + std::abs(forms_[leaf].offset));
  }

  // A point in the interior at which `form` is nearly as large as at `vertex`, where it is
  // positive.
  static Vector move_towards_centre(const AffineForm& form, Vector vertex, VectorView centre) {
    const double top = form(vertex);
    const double fraction = 0.01 * top / std::max(top - form(centre), top);
    for (std::size_t j = 0; j < vertex.size(); ++j) vertex[j] += fraction * (centre[j] - vertex[j]);
    return vertex;
  }

  // Requires sign * (right leaf - left leaf) <= 0 on the facet.
  void check_jump(const FacetVisit& visit, double sign, const Vector& direction,
                  std::vector<TreeViolation>& found) const {
    const Facet& facet = visit.facet;
    AffineForm form = forms_[facet.right];
    add_scaled(form.slope, -1.0, forms_[facet.left].slope);
    scale(form.slope, sign);
    form.offset = sign * (form.offset - forms_[facet.left].offset);
    visit.plane.remove_normal_component(form);
    const double tolerance =
        tolerance_.value + bound_round_off(facet.left) + bound_round_off(facet.right);
    if (maximize_over_box(form.slope, visit.shape.box()) + form.offset <= tolerance ||
        !visit.shape.maximize(form.slope) || form(visit.shape.point()) <= tolerance) {
      return;
    }
    const Vector vertex = to_vector(visit.shape.point());
    found.push_back(
        {{form(vertex), move_towards_centre(form, vertex, facet.centre), direction, true},
         index_,
         facet.right,
         facet.left,
         prepend_weight(1.0, vertex, sign)});
  }

  const ShapeConstraint& constraint_;
  std::size_t index_;
  ShapeTolerance tolerance_;
  const Box& box_;
  std::vector<AffineForm> forms_;  // The constraint's sum of outputs in each leaf.
};

}  // namespace

std::vector<TreeViolation> find_tree_violations(const AffineTree& tree,
                                                std::span<const ShapeConstraint> constraints,
                                                std::span<const ShapeTolerance> tolerances,
                                                const Box& box, Monitor& monitor) {
  std::vector<TreeChecker> checkers;
  checkers.reserve(constraints.size());
  for (std::size_t c = 0; c < constraints.size(); ++c) {
    checkers.emplace_back(tree, constraints[c], c, tolerances[c], box);
  }
  const Vector half_widths = compute_half_widths(box);
  const std::vector<LeafCell> cells = enumerate_leaf_cells(tree, {box, {}}, half_widths, monitor);
  const TreePaths paths(tree);
  Polytope shape(box, half_widths);
  std::vector<TreeViolation> found;
  for (const LeafCell& cell : cells) {
    monitor.check_cancellation();
    shape.truncate(0);
    paths.push_leaf(cell.leaf, shape);
    for (const TreeChecker& checker : checkers) checker.check_leaf(cell, shape, found);
  }
  if (std::ranges::count(constraints, ShapeKind::value, &ShapeConstraint::kind) ==
      std::ssize(constraints)) {
    return found;
  }
  std::vector<std::vector<TreeViolation>> by_split(tree.split_count());
  for_each_facet(tree, cells, box, half_widths, 0.0, monitor, [&](const FacetVisit& visit) {
    for (const TreeChecker& checker : checkers) {
      checker.check_facet(visit, by_split[visit.facet.split]);
    }
  });
  for (std::vector<TreeViolation>& part : by_split) {
    std::ranges::move(part, std::back_inserter(found));
  }
  return found;
}

}  // namespace difftree::detail
