#include "export/formulation/domain_form.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "base/text.hpp"
#include "export/formulation/polytope_union.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

using Purpose = Formulation::Purpose;
using Role = Formulation::Role;

SearchSpace intersect_with_region(const SearchSpace& space, const HalfSpaces& region) {
  SearchSpace intersection{space.box, space.cuts, {}};
  for (std::size_t i = 0; i < region.h.size(); ++i) {
    intersection.cuts.G.append_row(region.G.row(i));
    intersection.cuts.h.push_back(region.h[i]);
  }
  return intersection;
}

// The shape of a convex space is that of the only leaf of a tree without splits.
CellShape compute_space_shape(const SearchSpace& space, Monitor& monitor) {
  AffineTreeBuilder builder(space.box.lo.size(), 1);
  builder.add_leaf({}, Vector(1));
  const std::vector<LeafCell> cells(1);
  return std::move(compute_cell_shapes(std::move(builder).finish(), space, cells, monitor).front());
}

// Bisects the regions along the input on which their centres differ most, so that branching on a
// bit separates them in space.
void add_regions_by_bisection(std::span<const DomainRegion*> regions, std::vector<bool>& code,
                              PolytopeUnion& hull, FormulationBuilder& builder) {
  if (regions.size() == 1) {
    const auto label = static_cast<std::int64_t>(regions.front()->index);
    hull.add_polytope(builder.add_variable(Role::in_region, label, 0, 1), regions.front()->shape,
                      {}, code);
    return;
  }
  const Box& box = builder.box();
  const auto get_centre = [](const DomainRegion* region, std::size_t j) {
    return (region->shape.extent.lo[j] + region->shape.extent.hi[j]) / 2;
  };
  std::size_t best_input = 0;
  double max_spread = 0;
  for (std::size_t j = 0; j < box.lo.size(); ++j) {
    const auto [first, last] = std::ranges::minmax(
        regions, {}, [&](const DomainRegion* region) { return get_centre(region, j); });
    const double spread = get_centre(last, j) - get_centre(first, j);
    if (box.lo[j] == box.hi[j] || spread <= max_spread * (box.hi[j] - box.lo[j])) continue;
    max_spread = spread / (box.hi[j] - box.lo[j]);
    best_input = j;
  }
  std::ranges::sort(regions, {}, [&](const DomainRegion* region) {
    return std::pair(get_centre(region, best_input), region->index);
  });
  const std::size_t half = (regions.size() + 1) / 2;
  code.push_back(false);
  add_regions_by_bisection(regions.first(half), code, hull, builder);
  code.back() = true;
  add_regions_by_bisection(regions.subspan(half), code, hull, builder);
  code.pop_back();
}

void add_region_hull(const std::vector<DomainRegion>& regions, FormulationBuilder& builder) {
  PolytopeUnion hull({Role::region_bit, Role::region_coordinate, Purpose::domain, Purpose::domain,
                      Purpose::domain, Purpose::domain},
                     0, builder);
  std::vector<const DomainRegion*> order;
  order.reserve(regions.size());
  for (const DomainRegion& region : regions) order.push_back(&region);
  std::vector<bool> code;
  add_regions_by_bisection(order, code, hull, builder);
  std::move(hull).finish();
}

// The faces of a shape that the box does not imply, in unit coordinates.
HalfSpaces collect_faces(const CellShape& shape, const Box& box) {
  HalfSpaces faces = to_unit_coordinates(shape.rows, box);
  Vector normal(box.lo.size());
  for (std::size_t j = 0; j < normal.size(); ++j) {
    normal[j] = 1;
    if (shape.box.hi[j] < box.hi[j]) append_unit_row(normal, shape.box.hi[j], box, faces);
    normal[j] = -1;
    if (shape.box.lo[j] > box.lo[j]) append_unit_row(normal, -shape.box.lo[j], box, faces);
    normal[j] = 0;
  }
  return faces;
}

// Region r has a weight w_r >= 0 and a variable v_r that is at least the violation of each of its
// faces. With sum_r w_r >= 1, sum_r w_r v_r <= 0 is feasible if and only if some region has none.
// An equality would add degrees of freedom to a flowsheet's count.
void add_region_products(const std::vector<DomainRegion>& regions, FormulationBuilder& builder) {
  const auto max_violation = static_cast<double>(builder.box().lo.size());
  AffineExpression weight_sum;
  for (const DomainRegion& region : regions) {
    const auto label = static_cast<std::int64_t>(region.index);
    const std::size_t weight = builder.add_variable(Role::in_region, label, 0, 1);
    const std::size_t violation =
        builder.add_variable(Role::region_violation, label, -1, max_violation);
    add_entry(weight_sum, 1, weight);
    builder.add_domain_product(weight, violation);
    const HalfSpaces faces = collect_faces(region.shape, builder.box());
    for (std::size_t i = 0; i < faces.h.size(); ++i) {
      AffineExpression face = builder.make_input_expression(faces.G.row(i));
      add_entry(face, -1, violation);
      builder.add_row(Purpose::domain, std::move(face), -kInfinity, faces.h[i]);
    }
  }
  builder.add_row(Purpose::domain, std::move(weight_sum), 1, kInfinity);
}

}  // namespace

DecomposedSpace decompose_space(const SearchSpace& space, Monitor& monitor) {
  DecomposedSpace result{{space.box, space.cuts, {}}, {}};
  for (std::size_t index = 0; index < space.regions.size(); ++index) {
    CellShape shape =
        compute_space_shape(intersect_with_region(space, space.regions[index]), monitor);
    if (!is_empty(shape)) result.regions.push_back({index, std::move(shape)});
  }
  require(space.regions.empty() ? !is_empty(compute_space_shape(space, monitor))
                                : !result.regions.empty(),
          "bounds contain no point of the data domain; widen them, or pass domain='box'");
  if (result.regions.size() == 1) {
    return {intersect_with_region(space, space.regions[result.regions.front().index]), {}};
  }
  return result;
}

void add_domain_regions(const std::vector<DomainRegion>& regions, Form form,
                        FormulationBuilder& builder) {
  if (regions.empty()) return;
  if (form == Form::smooth) {
    add_region_products(regions, builder);
  } else {
    add_region_hull(regions, builder);
  }
}

}  // namespace difftree::detail
