#include "training/oblique_tree/split_snapping.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/vectors.hpp"
#include "training/oblique_tree/split_refinement.hpp"

namespace difftree::detail::crisp {
namespace {

// The minimum cosine between a normal and an axis at which the axis is tried.
constexpr double kMinAxisCosine = 0.7;
// The risk that an axis-aligned split may add, in noise variances per parameter that it saves.
constexpr double kRiskPerSavedParameter = 3.0;

constexpr auto kMagnitude = [](double value) { return std::abs(value); };

// [1, x] for the row nearest to a plane.
Vector find_nearest_point(const ColumnMajorDataset& dataset, VectorView plane) {
  const std::vector<float> values = dataset.project(plane);
  Vector point;
  dataset.copy_point(std::ranges::min_element(values, {}, kMagnitude) - values.begin(), point);
  return point;
}

// Subtree raising, as in the pruning of C4.5.
void raise_subtrees(Node& root, const ColumnMajorDataset& dataset, Evaluator& evaluator) {
  for (std::size_t side = 0; side < root.children.size(); ++side) {
    Node raised = root.children[side];
    evaluator.evaluate_tree(raised, dataset, true);
    if (raised.risk >= root.risk) continue;
    root = std::move(raised);
    raise_subtrees(root, dataset, evaluator);
    return;
  }
}

void snap_to_axis(Node& root, const ColumnMajorDataset& dataset, TreeGrower& grower) {
  if (root.is_leaf()) return;
  const VectorView normal = VectorView(root.plane).subspan(1);
  if (normal.size() == 1 || max_abs(normal) < kMinAxisCosine * norm(normal)) return;
  const std::size_t axis = std::ranges::max_element(normal, {}, kMagnitude) - normal.begin();
  Node aligned = root;
  aligned.is_axis_aligned = true;
  std::ranges::fill(aligned.plane, 0.0);
  aligned.plane[1 + axis] = normal[axis];
  aligned.plane[0] = -normal[axis] * find_nearest_point(dataset, root.plane)[1 + axis];
  grower.evaluator().evaluate_tree(aligned, dataset, false);
  ColumnMajorDataset grouped = dataset.copy();
  refine_splits(aligned, grouped, {0.5, 10}, grower.evaluator());
  grower.anneal_gates(aligned, grouped);
  const double observations = root.row_count * dataset.problem().observations_per_row();
  if (aligned.risk <
      root.risk * (1 + kRiskPerSavedParameter * (normal.size() - 1) / observations)) {
    root = std::move(aligned);
  }
}

// The intersection of the leaf models on the two sides of `split`, for the output whose slope
// changes most across it. `dataset` has the split's rows.
Vector compute_kink_plane(const Node& split, const ColumnMajorDataset& dataset) {
  const Vector point = find_nearest_point(dataset, split.plane);
  const auto get_leaf_form = [&](std::size_t side, std::size_t output) {
    const Node* leaf = &split.children[side];
    while (!leaf->is_leaf()) leaf = &leaf->children[leaf->select_side(point)];
    return leaf->get_affine_form(output);
  };
  Vector plane = split.plane;
  double max_slope_change = 0.0;
  for (std::size_t k = 0; k < dataset.problem().outputs; ++k) {
    Vector difference = get_leaf_form(1, k);
    add_scaled(difference, -1.0, get_leaf_form(0, k));
    const double change =
        dot(VectorView(difference).subspan(1), VectorView(split.plane).subspan(1));
    if (std::abs(change) <= max_slope_change) continue;
    max_slope_change = std::abs(change);
    scale(difference, change > 0 ? 1.0 : -1.0);
    plane = std::move(difference);
  }
  return plane;
}

void snap_to_kink(Node& root, const ColumnMajorDataset& dataset, Evaluator& evaluator) {
  if (root.is_leaf() || dataset.problem().slopes == 0) return;
  Node moved = root;
  moved.plane = compute_kink_plane(root, dataset);
  moved.is_axis_aligned = root.is_axis_aligned && moved.plane == root.plane;
  evaluator.evaluate_tree(moved, dataset, true);
  if (moved.risk <= 1.001 * root.risk) root = std::move(moved);
}

// Stores, for each tie group, the kink plane of its split with the most rows.
void collect_kink_planes(const Node& node, const ColumnMajorDataset& dataset,
                         std::map<std::size_t, std::pair<double, Vector>>& planes) {
  if (node.is_leaf() || dataset.size() == 0) return;
  auto& [weight, plane] = planes[node.tie_group];
  if (node.weight > weight) {
    weight = node.weight;
    plane = compute_kink_plane(node, dataset);
  }
  for (std::size_t side = 0; side < 2; ++side) {
    collect_kink_planes(node.children[side], dataset.select_side(node.plane, side), planes);
  }
}

}  // namespace

void snap_splits(Node& root, const ColumnMajorDataset& dataset, TreeGrower& grower) {
  if (root.is_leaf()) return;
  grower.evaluator().evaluate_tree(root, dataset, false);
  raise_subtrees(root, dataset, grower.evaluator());
  snap_to_axis(root, dataset, grower);
  snap_to_kink(root, dataset, grower.evaluator());
  for (std::size_t side = 0; side < root.children.size(); ++side) {
    snap_splits(root.children[side], dataset.select_side(root.plane, side), grower);
  }
}

bool snap_tied_splits(Node& root, const ColumnMajorDataset& dataset, Evaluator& evaluator) {
  if (dataset.problem().slopes == 0) return false;
  std::map<std::size_t, std::pair<double, Vector>> planes;
  collect_kink_planes(root, dataset, planes);
  const double initial_risk = root.risk;
  for (const auto& entry : planes) {
    if (entry.second.second.empty()) continue;
    Node moved = root;
    visit_splits(moved, [&](Node& split) {
      if (split.tie_group == entry.first) split.plane = entry.second.second;
    });
    evaluator.evaluate_tree(moved, dataset, true);
    if (moved.risk < root.risk) root = std::move(moved);
  }
  return root.risk < 0.9 * initial_risk;
}

}  // namespace difftree::detail::crisp
