#include "difftree/geometry.hpp"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "difftree/labels.hpp"
#include "geometry/discontinuities.hpp"
#include "geometry/leaf_selection.hpp"

namespace difftree {
namespace {

using namespace detail;

Matrix copy_leaf_block(const Matrix& stacked, std::size_t leaf, std::size_t rows) {
  return MatrixView(stacked).slice_rows(leaf * rows, rows).copy();
}

LeafPolytope describe_leaf(const AffineTree& tree, const TreePaths& paths, const Box& box,
                           const LeafCell& cell) {
  const std::size_t p = tree.input_count(), m = tree.output_count();
  const std::vector<PathStep> path = paths.get_leaf_path(cell.leaf);
  const std::size_t path_length = path.size();
  LeafPolytope polytope;
  polytope.leaf = tree.leaf_ids[cell.leaf];
  polytope.G = Matrix(path_length + 2 * p, p);
  polytope.h.resize(path_length + 2 * p);
  for (std::size_t i = 0; i < path_length; ++i) {
    const auto [split, left] = path[i];
    polytope.path.push_back({tree.split_ids[split], left});
    add_scaled(polytope.G.row(i), left ? 1.0 : -1.0, tree.normals.row(split));
    polytope.h[i] = left ? tree.thresholds[split] : -tree.thresholds[split];
  }
  for (std::size_t j = 0; j < p; ++j) {
    polytope.G(path_length + j, j) = 1.0;
    polytope.h[path_length + j] = box.hi[j];
    polytope.G(path_length + p + j, j) = -1.0;
    polytope.h[path_length + p + j] = -box.lo[j];
  }
  polytope.coef = copy_leaf_block(tree.slopes, cell.leaf, m);
  polytope.intercept = to_vector(tree.intercepts.row(cell.leaf));
  polytope.cov =
      tree.covariances.empty() ? Matrix(m, m) : copy_leaf_block(tree.covariances, cell.leaf, m);
  polytope.radius = cell.radius;
  return polytope;
}

BoundaryJump describe_facet(const AffineTree& tree, const FacetVisit& facet_visit) {
  const Facet& facet = facet_visit.facet;
  BoundaryJump result;
  result.node = tree.split_ids[facet.split];
  result.left = tree.leaf_ids[facet.left];
  result.right = tree.leaf_ids[facet.right];
  result.point = facet.centre;
  for (std::size_t k = 0; k < tree.output_count(); ++k) {
    const Jump jump = find_facet_jump(compute_jump_form(tree, facet_visit, k), facet_visit);
    result.max_jump.push_back(jump.size);
    result.worst_point.append_row(jump.point);
  }
  return result;
}

}  // namespace

LeafPolytopes leaf_polytopes(const Model& model, const LeafOptions& options,
                             const Control& control) {
  require_numeric_inputs(model, "leaf_polytopes");
  const AffineTree tree = get_crisp_tree(model, "leaf_polytopes");
  require(!model.get_network() || !model.get_network()->is_smoothed(),
          "a C1 model is not piecewise affine, so it has no leaf polytopes; export it with "
          "formulation='pwl' or 'smooth', or harden it with smoothness=0");
  const SearchSpace space{resolve_box(model, options.bounds), {}};
  Monitor monitor(control);
  LeafSelection selection = select_leaves(model, tree, space, options, monitor);
  LeafPolytopes result{{}, std::move(selection.warnings)};
  const TreePaths paths(tree);
  for (const LeafCell& cell : selection.kept) {
    monitor.check_cancellation();
    result.leaves.push_back(describe_leaf(tree, paths, space.box, cell));
    if (!selection.samples.empty()) result.leaves.back().n_samples = selection.samples[cell.leaf];
  }
  std::sort(result.leaves.begin(), result.leaves.end(),
            [](const LeafPolytope& a, const LeafPolytope& b) { return a.leaf < b.leaf; });
  return result;
}

std::vector<BoundaryJump> boundary_jumps(const Model& model, const JumpOptions& options,
                                         const Control& control) {
  require_non_negative("tol", options.tol);
  if (model.get_network() && !model.get_tree()) return {};
  require_numeric_inputs(model, "boundary_jumps");
  const AffineTree tree = get_crisp_tree(model, "boundary_jumps");
  const Box box = resolve_box(model, options.bounds);
  const Vector scale = compute_length_scales(model.inputs.scaling, box);
  Monitor monitor(control);
  std::vector<std::vector<BoundaryJump>> by_split(tree.split_count());
  for_each_facet(tree, enumerate_leaf_cells(tree, {box, {}}, scale, monitor), box, scale,
                 options.tol, monitor, [&](const FacetVisit& facet_visit) {
                   by_split[facet_visit.facet.split].push_back(describe_facet(tree, facet_visit));
                 });
  std::vector<BoundaryJump> jumps;
  for (std::vector<BoundaryJump>& split_jumps : by_split) {
    std::move(split_jumps.begin(), split_jumps.end(), std::back_inserter(jumps));
  }
  std::sort(jumps.begin(), jumps.end(), [](const BoundaryJump& a, const BoundaryJump& b) {
    return std::tuple(-max_abs(a.max_jump), a.left, a.right) <
           std::tuple(-max_abs(b.max_jump), b.left, b.right);
  });
  return jumps;
}

}  // namespace difftree
