#include "export/formulation/split_gaps.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "geometry/discontinuities.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

// The gap on each side, as a fraction of the range of normal . x over the box. A binary that is
// fractional by e moves normal . x by up to e times that range. The largest default for e is 1e-5
// (GLPK, Gurobi, CPLEX), and feasibility tolerances are at most 1e-6.
constexpr double kRelativeGap = 2e-5;
// CBC prints a solution with 8 significant digits.
constexpr double kRelativePrintingError = 5e-8;

std::size_t route_from(const AffineTree& tree, AffineTree::Link link, VectorView x) {
  while (!AffineTree::is_leaf(link)) {
    const auto split = static_cast<std::size_t>(link);
    link = is_routed_left(tree, split, x) ? tree.left[split] : tree.right[split];
  }
  return AffineTree::leaf_of(link);
}

// Tests one point of each split that has cells on both sides: where it crosses the segment between
// the centres of two of them. Returns whether all those points have a jump.
bool sample_jumps(const AffineTree& tree, std::span<const LeafCell> cells,
                  const DiscontinuityDetector& detector, std::vector<std::uint8_t>& has_jump) {
  std::vector<VectorView> leaf_points(tree.leaf_count()), split_points(tree.split_count());
  for (const LeafCell& cell : cells) leaf_points[cell.leaf] = cell.centre;
  const auto get_point = [&](AffineTree::Link link) {
    return AffineTree::is_leaf(link) ? leaf_points[AffineTree::leaf_of(link)] : split_points[link];
  };
  for (std::size_t split = tree.split_count(); split-- > 0;) {
    const VectorView first = get_point(tree.left[split]), second = get_point(tree.right[split]);
    split_points[split] = first.empty() ? second : first;
    if (first.empty() || second.empty()) continue;
    const VectorView normal = tree.normals.row(split);
    const double fraction =
        (tree.thresholds[split] - dot(normal, first)) / (dot(normal, second) - dot(normal, first));
    Vector x = to_vector(first);
    for (std::size_t j = 0; j < x.size(); ++j) x[j] += fraction * (second[j] - first[j]);
    const std::size_t left = route_from(tree, tree.left[split], x);
    const std::size_t right = route_from(tree, tree.right[split], x);
    for (std::size_t k = 0; k < tree.output_count(); ++k) {
      const double size =
          std::abs(evaluate_leaf(tree, left, k, x) - evaluate_leaf(tree, right, k, x));
      if (detector.is_jump(size, k, left, right, x)) has_jump[split] = 1;
    }
    if (has_jump[split] == 0) return false;
  }
  return true;
}

// Includes the facets just outside `box`, because solvers also violate bounds.
std::vector<std::uint8_t> find_splits_with_jumps(const Model& model, Box box, Monitor& monitor) {
  const AffineTree& tree = *model.get_tree();
  std::vector<std::uint8_t> has_jump(tree.split_count(), 0);
  if (!DiscontinuityDetector(model, box, {}, monitor).may_any_output_jump()) return has_jump;
  for (std::size_t j = 0; j < box.lo.size(); ++j) {
    const double padding = kRelativeGap * (box.hi[j] - box.lo[j]);
    box.lo[j] -= padding;
    box.hi[j] += padding;
  }
  const Vector half_widths = compute_half_widths(box);
  const std::vector<LeafCell> cells =
      enumerate_leaf_cells(tree, {box, {}, {}}, half_widths, monitor);
  const DiscontinuityDetector detector(model, box, cells, monitor);
  // Enumerating the facets costs several times as much as the rest of an export.
  if (sample_jumps(tree, cells, detector, has_jump)) return has_jump;
  for_each_facet(tree, cells, box, half_widths, 0.0, monitor, [&](const FacetVisit& visit) {
    std::uint8_t& is_found = has_jump[visit.facet.split];
    for (std::size_t k = 0; k < tree.output_count() && is_found == 0; ++k) {
      is_found = detector.find_jump(visit, k) ? 1 : 0;
    }
  });
  return has_jump;
}

void copy_subtree_with_gaps(const AffineTree& tree, const std::vector<SplitGap>& gaps,
                            AffineTree::Link link, AffineTreeBuilder& builder,
                            std::vector<std::size_t>& leaf_indices, std::size_t& leaf_count) {
  if (AffineTree::is_leaf(link)) {
    const std::size_t leaf = AffineTree::leaf_of(link);
    const std::size_t size = tree.output_count() * tree.input_count();
    builder.add_leaf(tree.slopes.values().subspan(leaf * size, size), tree.intercepts.row(leaf));
    leaf_indices[leaf] = leaf_count++;
    return;
  }
  const auto split = static_cast<std::size_t>(link);
  const SplitGap& gap = gaps[split];
  builder.add_split(tree.normals.row(split), tree.thresholds[split] - gap.left);
  copy_subtree_with_gaps(tree, gaps, tree.left[split], builder, leaf_indices, leaf_count);
  if (gap.right > 0) {
    builder.add_split(tree.normals.row(split), tree.thresholds[split] + gap.right);
    builder.add_leaf({}, Vector(tree.output_count()));
    ++leaf_count;
  }
  copy_subtree_with_gaps(tree, gaps, tree.right[split], builder, leaf_indices, leaf_count);
}

}  // namespace

double compute_default_gap(VectorView normal, const FormulationBuilder& builder) {
  const Box& box = builder.box();
  double gap = 0;
  for (std::size_t j = 0; j < normal.size(); ++j) {
    const double width = box.hi[j] - box.lo[j];
    if (width == 0) continue;
    const double magnitude = std::max(-box.lo[j], box.hi[j]);
    const double printing_error =
        builder.is_input_extreme(j) ? 0.0 : kRelativePrintingError * magnitude;
    gap += std::abs(normal[j]) * (kRelativeGap * width + printing_error + 4 * kEpsilon * magnitude);
  }
  return gap;
}

std::vector<SplitGap> compute_split_gaps(const Model& model, const AffineTree& tree,
                                         std::optional<double> margin,
                                         const FormulationBuilder& builder, Monitor& monitor) {
  const Box& box = builder.box();
  std::vector<SplitGap> gaps(tree.split_count());
  if (margin) {
    for (std::size_t split = 0; split < gaps.size(); ++split) {
      const double gap = *margin * norm(UnitForm(tree.normals.row(split), 0, box).slopes);
      gaps[split] = {gap, gap};
    }
    return gaps;
  }
  // The model's continuity guarantees do not apply to a pruned or an unhardened tree.
  std::optional<Model> modified_model;
  if (model.get_tree() == nullptr || *model.get_tree() != tree) {
    modified_model =
        Model{ModelKind::affine_tree, model.inputs, model.outputs, CrispTree{tree, {}}, {}};
  }
  const std::vector<std::uint8_t> has_jump =
      find_splits_with_jumps(modified_model ? *modified_model : model, box, monitor);
  for (std::size_t split = 0; split < gaps.size(); ++split) {
    if (has_jump[split] == 0) continue;
    const VectorView normal = tree.normals.row(split);
    const double gap = compute_default_gap(normal, builder);
    const std::optional<std::size_t> input = find_single_free_input(normal, box);
    gaps[split] = input ? SplitGap{0, gap, gap} : SplitGap{gap, gap};
    if (input && builder.is_input_integer(*input)) {
      // No integer lies between the threshold and the next one on its right side.
      const double slope = normal[*input];
      const double last_left = find_last_left_value(normal, tree.thresholds[split], *input, box);
      const double value = slope > 0 ? last_left : -last_left;
      const double distance = std::isfinite(value) ? std::floor(value) + 1 - value : 0.0;
      gaps[split] = {0, std::abs(slope) * distance / 2};
    }
  }
  return gaps;
}

GappedTree insert_gap_leaves(const AffineTree& tree, const std::vector<SplitGap>& gaps) {
  AffineTreeBuilder builder(tree.input_count(), tree.output_count());
  std::vector<std::size_t> leaf_indices(tree.leaf_count());
  std::size_t leaf_count = 0;
  copy_subtree_with_gaps(tree, gaps, tree.root(), builder, leaf_indices, leaf_count);
  return {std::move(builder).finish(), std::move(leaf_indices)};
}

}  // namespace difftree::detail
