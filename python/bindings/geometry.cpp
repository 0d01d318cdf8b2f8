#include "difftree/geometry.hpp"

#include <nanobind/stl/pair.h>

#include "binding.hpp"

namespace difftree::python {
namespace {

nb::dict make_leaf_dict(LeafPolytope leaf) {
  nb::list path;
  for (const Turn& turn : leaf.path) {
    path.append(nb::make_tuple(turn.node, turn.left ? "left" : "right"));
  }
  nb::dict fields;
  fields["leaf"] = leaf.leaf;
  fields["path"] = path;
  fields["G"] = nb::cast(std::move(leaf.G));
  fields["h"] = nb::cast(std::move(leaf.h));
  fields["coef"] = nb::cast(std::move(leaf.coef));
  fields["intercept"] = nb::cast(std::move(leaf.intercept));
  fields["cov"] = nb::cast(std::move(leaf.cov));
  fields["radius"] = leaf.radius;
  fields["n_samples"] = leaf.n_samples;
  return fields;
}

nb::tuple call_leaf_polytopes(const Model& model, const Bounds& bounds, bool prune_empty,
                              MatrixView X, bool prune_unreached, double tol,
                              const Control& control) {
  LeafPolytopes result;
  {
    const nb::gil_scoped_release release;
    result = leaf_polytopes(model, {bounds, prune_empty, X, prune_unreached, tol}, control);
  }
  nb::list leaves;
  for (LeafPolytope& leaf : result.leaves) leaves.append(make_leaf_dict(std::move(leaf)));
  return nb::make_tuple(leaves, result.warnings);
}

// Returns one array per field, because three arrays per facet would cost more than the search.
nb::tuple call_boundary_jumps(const Model& model, const Bounds& bounds, double tol,
                              const Control& control) {
  std::vector<std::int64_t> nodes, lefts, rights;
  Matrix points, sizes, worst_points;
  {
    const nb::gil_scoped_release release;
    for (const BoundaryJump& jump : boundary_jumps(model, {bounds, tol}, control)) {
      nodes.push_back(jump.node);
      lefts.push_back(jump.left);
      rights.push_back(jump.right);
      points.append_row(jump.point);
      sizes.append_row(jump.max_jump);
      worst_points.append_row(jump.worst_point.values());
    }
  }
  return nb::make_tuple(nodes, lefts, rights, std::move(points), std::move(sizes),
                        std::move(worst_points));
}

void bind_geometry(nb::module_& module) {
  module.def("leaf_polytopes", &call_leaf_polytopes, "model"_a, "bounds"_a, "prune_empty"_a,
             "X"_a.none(), "prune_unreached"_a, "tol"_a, "control"_a);
  module.def("boundary_jumps", &call_boundary_jumps, "model"_a, "bounds"_a, "tol"_a, "control"_a);
  module.def(
      "repair_solution",
      [](const Model& model, const Vector& x, std::int64_t leaf, const Bounds& bounds,
         double delta) {
        Repair repair = repair_solution(model, x, leaf, {bounds, delta});
        return std::pair(std::move(repair.x), std::move(repair.output_change));
      },
      "model"_a, "x"_a, "leaf"_a, "bounds"_a, "delta"_a, ReleaseGil());
}

const Registration kGeometry(bind_geometry);

}  // namespace
}  // namespace difftree::python
