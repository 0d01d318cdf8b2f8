#include "training/oblique_tree/misrouted_rows.hpp"

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"

namespace difftree::detail::crisp {
namespace {

// A dominant row has at least this fraction of the total error, and this multiple of the mean.
constexpr double kDominantErrorFraction = 0.2;
constexpr double kDominantErrorMultiple = 20.0;
// A smaller gain is what moving a split past one noisy row gives by chance.
constexpr double kAcceptedRiskRatio = 0.8;

// [1, x] of the row with the largest squared error, or empty if that row is not dominant.
Vector find_dominant_row(const Node& root, const ColumnMajorDataset& dataset) {
  const TreeProblem& problem = dataset.problem();
  double max_error =
      root.error * std::max(kDominantErrorFraction, kDominantErrorMultiple / root.row_count);
  Vector dominant_point, point;
  for (std::size_t i = 0; i < dataset.size(); ++i) {
    dataset.copy_point(i, point);
    const Node* leaf = &root;
    while (!leaf->is_leaf()) leaf = &leaf->children[leaf->select_side(point)];
    double error = 0.0;
    for (std::size_t k = 0; k < problem.outputs; ++k) {
      error += dataset.weights()[i] *
               square(dataset.output(k)[i] - dot(leaf->get_affine_form(k), point));
    }
    if (error <= max_error) continue;
    max_error = error;
    dominant_point = point;
  }
  return dominant_point;
}

Node& find_nearest_split(Node& root, VectorView point) {
  const auto compute_distance = [&](const Node* split) {
    return std::abs(dot(split->plane, point)) / norm(VectorView(split->plane).subspan(1));
  };
  Node* nearest = &root;
  for (Node* node = &root; !node->is_leaf(); node = &node->children[node->select_side(point)]) {
    if (compute_distance(node) < compute_distance(nearest)) nearest = node;
  }
  return *nearest;
}

}  // namespace

void correct_misrouted_rows(Node& root, const ColumnMajorDataset& dataset, Evaluator& evaluator) {
  const TreeProblem& problem = dataset.problem();
  Node tree = root;
  for (int step = 0; step < problem.search.max_reflection_count && !tree.is_leaf(); ++step) {
    const Vector point = find_dominant_row(tree, dataset);
    if (point.empty()) break;
    Node& nearest = find_nearest_split(tree, point);
    add_scaled(nearest.plane, -2 * dot(nearest.plane, point) / dot(point, point), point);
    nearest.is_axis_aligned = false;
    visit_splits(tree, [&](Node& split) {
      if (problem.tied && split.tie_group == nearest.tie_group) split.plane = nearest.plane;
    });
    evaluator.evaluate_tree(tree, dataset, false);
    if (tree.risk < kAcceptedRiskRatio * root.risk) root = tree;
  }
  evaluator.evaluate_tree(root, dataset, true);
}

}  // namespace difftree::detail::crisp
