#include "training/oblique_tree/tree_grower.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/vectors.hpp"
#include "training/oblique_tree/split_candidates.hpp"
#include "training/oblique_tree/split_refinement.hpp"

namespace difftree::detail::crisp {
namespace {

// As RefinementOptions::width. Wide gates smooth away local minima, and narrow ones have less bias.
constexpr double kWideGate = 0.5;
constexpr double kMediumGate = 0.25;
constexpr double kNarrowGate = 0.12;
constexpr double kMinGateWidth = 3e-4;

// Splitting every leaf fills a complete tree. A leaf budget goes to the largest errors first.
double get_min_error_ratio(TreeSizeLimit limit) { return limit.is_depth_limited() ? 0.0 : 0.3; }

void collect_splittable_leaf_errors(const Node& node, std::size_t remaining_depth,
                                    const TreeProblem& problem, Vector& errors) {
  if (remaining_depth == 0) return;
  if (node.is_leaf() && problem.can_support_leaf(node.row_count / 2) &&
      node.error > 1.001 * kErrorFloor * node.weight) {
    errors.push_back(node.error);
  }
  for (const Node& child : node.children) {
    collect_splittable_leaf_errors(child, remaining_depth - 1, problem, errors);
  }
}

}  // namespace

// Splits the leaves whose error is at least `min_error`. Returns whether any was split.
bool TreeGrower::split_leaves(Node& node, const ColumnMajorDataset& dataset,
                              std::size_t remaining_depth, double min_error,
                              std::size_t& remaining_leaf_count, double score_noise) {
  if (node.is_leaf()) {
    Vector plane = propose_split(node, dataset, score_noise, random_, evaluator_);
    if (plane.empty()) return false;
    node.split(std::move(plane));
    --remaining_leaf_count;
    return true;
  }
  bool changed = false;
  for (std::size_t side = 0; side < 2; ++side) {
    Node& child = node.children[side];
    Vector errors;
    collect_splittable_leaf_errors(child, remaining_depth - 1, dataset.problem(), errors);
    if (remaining_leaf_count == 0 || max_abs(errors) < min_error) continue;
    evaluator_.add_work(dataset.size() * (2.0 + 0.3 * dataset.problem().inputs));
    changed |= split_leaves(child, dataset.select_side(node.plane, side), remaining_depth - 1,
                            min_error, remaining_leaf_count, score_noise);
  }
  return changed;
}

// Splits the leaves whose error is at least `min_error_ratio` times the largest, within `limit`.
bool TreeGrower::split_worst_leaves(Node& root, const ColumnMajorDataset& dataset,
                                    const ColumnMajorDataset& grouped, TreeSizeLimit limit,
                                    double min_error_ratio, double score_noise) {
  Vector errors;
  collect_splittable_leaf_errors(root, limit.depth, dataset.problem(), errors);
  if (errors.empty() || root.leaf_count() >= limit.leaf_count) return false;
  std::ranges::sort(errors, std::greater());
  std::size_t remaining_leaf_count = limit.leaf_count - root.leaf_count();
  errors.resize(std::min(remaining_leaf_count, errors.size()));
  const double min_error = std::max(errors.back(), min_error_ratio * errors[0]);
  if (!split_leaves(root, dataset, limit.depth, min_error, remaining_leaf_count, score_noise)) {
    return min_error_ratio > 0 &&
           split_worst_leaves(root, dataset, grouped, limit, 0.0, score_noise);
  }
  evaluator_.evaluate_tree(root, grouped, false);
  return true;
}

// At a jump the soft error of a wide gate is mostly blur, and lowering it can raise the crisp one.
void TreeGrower::refine_or_revert(Node& root, ColumnMajorDataset& grouped, double width,
                                  int evaluation_count) {
  Node refined = root;
  refine_splits(refined, grouped, {width, evaluation_count}, evaluator_);
  if (refined.error <= root.error) root = std::move(refined);
}

// Returns false if it stopped early because the error stayed far above `incumbent_error`.
bool TreeGrower::refine_and_prune(Node& root, ColumnMajorDataset& grouped, double incumbent_error) {
  refine_or_revert(root, grouped, kWideGate, 18);
  if (root.error > 1.3 * incumbent_error) return false;
  refine_or_revert(root, grouped, kMediumGate, 12);
  if (root.error > 1.1 * incumbent_error) return false;
  double previous_error = kInfinity;
  for (RefinementOptions step{kNarrowGate, 10};
       root.error < 0.7 * previous_error && step.width > kMinGateWidth;
       step = {0.4 * step.width, 15}) {
    previous_error = root.error;
    refine_splits(root, grouped, step, evaluator_);
    evaluator_.evaluate_tree(root, grouped, true);
  }
  return true;
}

void TreeGrower::grow_tree(Node& root, const ColumnMajorDataset& dataset, TreeSizeLimit limit,
                           double score_noise, double incumbent_error) {
  Node grown = root;
  ColumnMajorDataset grouped = dataset.copy();
  while (
      split_worst_leaves(grown, dataset, grouped, limit, get_min_error_ratio(limit), score_noise) &&
      grown.leaf_count() < limit.leaf_count) {
    score_noise /= 2;
    refine_or_revert(grown, grouped, kWideGate, 15);
  }
  if (refine_and_prune(grown, grouped, incumbent_error) && grown.risk < root.risk) {
    root = std::move(grown);
  }
}

void TreeGrower::extend_tree(Node& root, const ColumnMajorDataset& dataset,
                             ColumnMajorDataset& grouped, TreeSizeLimit limit) {
  Node grown = root;
  while (split_worst_leaves(grown, dataset, grouped, limit, get_min_error_ratio(limit), 0.0)) {
    refine_or_revert(grown, grouped, kWideGate, 10);
  }
  evaluator_.evaluate_tree(grown, grouped, true);
  if (grown.risk < root.risk) root = std::move(grown);
}

void TreeGrower::regrow_tree(Node& root, const ColumnMajorDataset& dataset, TreeSizeLimit limit) {
  Node tree = root;
  tree.children.clear();
  // Refinement can leave the most important split below a useless one, so some trees start from a
  // child's split.
  if (!root.is_leaf() && random_.draw_index(2) == 0) {
    const Node& child = root.children[random_.draw_index(2)];
    if (!child.is_leaf()) tree.split(child.plane);
  }
  evaluator_.evaluate_tree(tree, dataset, true);
  grow_tree(tree, dataset, limit, dataset.problem().search.score_noise, root.error);
  if (tree.risk < root.risk) root = std::move(tree);
}

void TreeGrower::anneal_gates(Node& root, ColumnMajorDataset& grouped) {
  if (root.is_leaf()) return;
  // Narrow gates also fit the noise, which multiplies the error by about this factor.
  const double chance_factor = std::max(
      1 - 0.5 * (root.leaf_count() - 1.0) * (1 + grouped.problem().inputs) / root.row_count, 0.5);
  Node tree = root;
  root.error /= chance_factor;
  double width = kMediumGate, soft_error = kInfinity;
  for (int stage = 0, stalled_count = 0; stalled_count < 2 && width > kMinGateWidth; ++stage) {
    const double previous_soft_error = std::exchange(
        soft_error, refine_splits(tree, grouped, {width, stage == 0 ? 50 : 15, 5e-5}, evaluator_));
    evaluator_.evaluate_tree(tree, grouped, true);
    width /= 2;
    // At a jump the soft error keeps falling with the width, even while the crisp one stalls.
    const bool has_progressed = tree.error < 0.98 * chance_factor * root.error ||
                                (stage > 0 && soft_error < 0.85 * previous_soft_error);
    stalled_count = has_progressed ? 0 : stalled_count + 1;
    if (tree.error < root.error * (stage == 0 ? 1.0 : chance_factor)) root = tree;
  }
  evaluator_.evaluate_tree(root, grouped, true);
}

}  // namespace difftree::detail::crisp
