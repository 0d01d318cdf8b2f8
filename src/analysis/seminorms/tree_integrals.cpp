#include "analysis/seminorms/integrals.hpp"
#include "analysis/seminorms/polyhedron.hpp"
#include "geometry/discontinuities.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

// In the unit cube of the polytope's own box, which keeps a thin cell well resolved.
Polyhedron make_polyhedron(Polytope& polytope) {
  const HalfSpaces rows = polytope.find_irredundant_rows();
  Polyhedron body;
  for (std::size_t i = 0; i < rows.h.size(); ++i) {
    body = body.clip_below(map_to_unit_cube(rows.G.row(i), -rows.h[i], polytope.box()));
  }
  return body;
}

// Integrates the jumps of several outputs over one facet, computing its polyhedron at most once.
class FacetIntegrator {
 public:
  FacetIntegrator(const FacetVisit& visit, std::span<const std::size_t> inputs)
      : visit_(visit), inputs_(inputs), box_(visit.shape.box()) {}

  double operator()(const AffineForm& jump) {
    if (visit_.shape.is_box() && compute_range_width(jump.slope, box_) == 0) {
      return compute_free_volume(box_) * std::abs(jump(box_.lo));
    }
    if (!body_) body_ = make_polyhedron(visit_.shape);
    const Form3 form = map_to_unit_cube(jump.slope, jump.offset, box_);
    // The facet's box fixes the input that an axis-aligned split reads, so there it is a full body.
    if (visit_.plane.axis())
      return compute_free_volume(box_) * integrate_absolute_value(*body_, form);
    const Form3 plane = map_to_unit_cube(visit_.plane.normal(), -visit_.plane.threshold(), box_);
    const double area_scale =
        compute_partial_norm(visit_.plane.normal(), inputs_) / norm(plane.slope);
    return compute_free_volume(box_) * area_scale *
           integrate_absolute_value(body_->compute_section(plane), form);
  }

 private:
  const FacetVisit& visit_;
  std::span<const std::size_t> inputs_;
  const Box& box_;
  std::optional<Polyhedron> body_;
};

void add_jumps(const AffineTree& tree, const Box& box, std::span<const LeafCell> cells,
               VectorView max_jump, Monitor& monitor, std::vector<Integrals>& integrals) {
  const std::vector<std::size_t> inputs = list_free_inputs(box);
  Matrix by_split(tree.split_count(), tree.output_count());
  for_each_facet(
      tree, cells, box, compute_half_widths(box), 0.0, monitor, [&](const FacetVisit& visit) {
        FacetIntegrator integrate(visit, inputs);
        for (std::size_t k = 0; k < max_jump.size(); ++k) {
          if (max_jump[k] > 0)
            by_split(visit.facet.split, k) += integrate(compute_jump_form(tree, visit, k));
        }
      });
  for (std::size_t split = 0; split < by_split.rows(); ++split) {
    for (std::size_t k = 0; k < integrals.size(); ++k) integrals[k].variation += by_split(split, k);
  }
}

}  // namespace

bool has_exact_integrals(const AffineTree& tree, const Box& box) {
  if (list_free_inputs(box).size() <= 3) return true;
  for (std::size_t split = 0; split < tree.split_count(); ++split) {
    const VectorView normal = tree.normals.row(split);
    if (compute_range_width(normal, box) > 0 && !find_single_free_input(normal, box)) return false;
  }
  return max_abs(tree.slopes.values()) == 0;
}

std::vector<Integrals> integrate_tree(const AffineTree& tree, const Box& box,
                                      std::span<const LeafCell> cells, VectorView max_jump,
                                      Monitor& monitor) {
  std::vector<Integrals> integrals(tree.output_count());
  if (max_abs(tree.slopes.values()) > 0) {
    const std::vector<std::size_t> inputs = list_free_inputs(box);
    const TreePaths paths(tree);
    Polytope polytope(box, compute_half_widths(box));
    for (const LeafCell& cell : cells) {
      monitor.check_cancellation();
      polytope.truncate(0);
      paths.push_leaf(cell.leaf, polytope);
      const double fraction =
          polytope.is_box() ? 1.0 : make_polyhedron(polytope).compute_mass().size;
      const double volume = fraction * compute_free_volume(polytope.box());
      for (std::size_t k = 0; k < integrals.size(); ++k) {
        integrals[k].add_region(compute_partial_norm(get_leaf_slope(tree, cell.leaf, k), inputs),
                                volume);
      }
    }
  }
  if (max_abs(max_jump) > 0) add_jumps(tree, box, cells, max_jump, monitor, integrals);
  return integrals;
}

}  // namespace difftree::detail
