#include "training/oblique_tree/fit_crisp_tree.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "models/affine_tree.hpp"
#include "training/oblique_tree/subspace.hpp"
#include "training/oblique_tree/tied_search.hpp"
#include "training/oblique_tree/tree_distillation.hpp"

namespace difftree::detail {
namespace crisp {
namespace {

TreeSizeLimit compute_size_limit(const CrispTreeOptions& options, const ScaledRows& rows) {
  if (rows.X.cols() == 0) return {1, 0};
  const std::size_t depth = std::min(options.max_depth, options.max_leaves - 1);
  return {depth < 32 ? std::min(options.max_leaves, std::size_t{1} << depth) : options.max_leaves,
          depth};
}

void remove_empty_leaves(Node& node) {
  for (Node& child : node.children) remove_empty_leaves(child);
  if (node.is_leaf() || std::min(node.children[0].weight, node.children[1].weight) > 0) return;
  Node survivor = std::move(node.children[node.children[0].weight > 0 ? 0 : 1]);
  node = std::move(survivor);
}

// Whether an evaluated tree fits its rows to a relative error of 1e-4.
bool is_exact(const Node& root) { return root.error < 1e-8 * root.weight; }

// Fits a pilot tree to the rows, and continues from it on synthetic samples if a teacher is more
// accurate than the pilot, or else on the rows.
AffineTree fit_tree(const ScaledRows& rows, const CrispTreeOptions& options, const Node& initial,
                    SplitUpdate update, Monitor& monitor) {
  const auto place_splits = [&](TreeFitContext& context, const Node& start, double work_fraction,
                                bool extend = true) {
    if (update != SplitUpdate::search) {
      return options.tied ? build_tied_splits(initial, context) : initial;
    }
    Node root = context.search_splits(start, work_fraction);
    if (extend) context.extend_splits(root);
    return root;
  };
  TreeSizeLimit limit = compute_size_limit(options, rows);
  TreeFitContext real(rows, options, limit, monitor);
  const double pilot_fraction = options.search.pilot_work_fraction;
  limit.leaf_count =
      std::min(update == SplitUpdate::search ? limit.leaf_count : initial.leaf_count(),
               rows.size() / options.distillation.real_rows_per_leaf);
  // The pilot needs the splits of all the rows only for its comparison with a teacher.
  Node root = place_splits(real, initial, pilot_fraction,
                           count_distillation_samples(real, limit.leaf_count) > 0);
  if (const auto distilled = distill_rows(real, root, limit.leaf_count)) {
    TreeFitContext synthetic(distilled->rows, options, limit, monitor);
    const double row_fraction =
        std::min(rows.size() / options.distillation.full_work_row_count, 1.0);
    Node pilot = root;
    real.evaluate_tree(pilot);
    root = place_splits(synthetic, root, (1 - pilot_fraction) * std::sqrt(row_fraction));
    if (update != SplitUpdate::none) synthetic.polish_splits(root, false);
    real.evaluate_tree(root);
    remove_empty_leaves(root);
    if (root.error > options.distillation.max_student_error_ratio * pilot.risk) {
      root = std::move(pilot);
    } else if (root.risk >= distilled->teacher_error * root.weight) {
      // Otherwise the student beats its teacher, and has found a jump that the pilot missed.
      return synthetic.fit_leaves(root);
    }
  }
  root = place_splits(real, root, 1 - pilot_fraction);
  if (update != SplitUpdate::none) real.polish_splits(root, true);
  // The search does not shrink an exact tree, whose error cannot fall, so it is repeated with one
  // leaf fewer.
  while (update == SplitUpdate::search && !options.tied && root.leaf_count() > 2 &&
         is_exact(root)) {
    TreeFitContext smaller(rows, options, {root.leaf_count() - 1, limit.depth}, monitor);
    Node candidate = place_splits(smaller, place_splits(smaller, {}, pilot_fraction), 0.5);
    smaller.polish_splits(candidate, true);
    if (!is_exact(candidate)) break;
    root = std::move(candidate);
  }
  return real.fit_leaves(root);
}

}  // namespace
}  // namespace crisp

AffineTree fit_crisp_tree(const ScaledRows& rows, const CrispTreeOptions& options, Monitor& monitor,
                          const AffineTree* initial_tree, SplitUpdate update) {
  const std::size_t q = rows.X.cols();
  const bool is_projected = q > options.search.max_input_count;
  std::size_t initial_depth = crisp::compute_size_limit(options, rows).depth;
  if (is_projected && update == SplitUpdate::search && !options.tied) {
    // Initial normals take dimensions of the subspace, and with few rows they are mostly noise.
    initial_depth = rows.size() > 10 * q ? std::min<std::size_t>(initial_depth, 3) : 0;
  }
  crisp::Node initial;
  if (initial_tree != nullptr) initial = crisp::copy_tree_splits(*initial_tree, initial_depth);

  AffineTree tree;
  if (is_projected) {
    const crisp::Subspace subspace(rows, initial, options, monitor);
    subspace.project_splits(initial);
    tree = subspace.lift_tree(crisp::fit_tree(subspace.rows(), options, initial, update, monitor));
  } else {
    tree = crisp::fit_tree(rows, options, initial, update, monitor);
  }
  if (!options.tied) std::iota(tree.split_ids.begin(), tree.split_ids.end(), 0);
  tree.leaf_rows.assign(tree.leaf_count(), 0);
  for (std::size_t i = 0; i < rows.size(); ++i) ++tree.leaf_rows[route(tree, rows.X.row(i))];
  return tree;
}

}  // namespace difftree::detail
