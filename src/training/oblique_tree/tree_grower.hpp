#pragma once

// Growing and annealing one tree or subtree.

#include "base/random.hpp"
#include "training/oblique_tree/evaluator.hpp"

namespace difftree::detail::crisp {

struct TreeSizeLimit {
  std::size_t leaf_count = 0;
  std::size_t depth = 0;

  /// Whether the limit on the depth implies that on the leaf count.
  bool is_depth_limited() const { return depth < 32 && leaf_count >= std::size_t{1} << depth; }
};

/// One task's random stream and workspace. Trees must be evaluated on entry, and are on return.
/// A `dataset` is in random order; `grouped` has the same rows, which refine_splits reorders.
class TreeGrower {
 public:
  TreeGrower(const TreeProblem& problem, Monitor& monitor, Random random)
      : evaluator_(problem, monitor), random_(random) {}

  Evaluator& evaluator() { return evaluator_; }

  /// Grows the tree to `limit`, refines and prunes it, and keeps the result if its risk is lower.
  /// It stops early once the error is unlikely to fall below `incumbent_error`. See propose_split
  /// for `score_noise`.
  void grow_tree(Node& root, const ColumnMajorDataset& dataset, TreeSizeLimit limit,
                 double score_noise, double incumbent_error);
  /// Like grow_tree without noise, but refines only briefly, for a tree that is annealed next.
  void extend_tree(Node& root, const ColumnMajorDataset& dataset, ColumnMajorDataset& grouped,
                   TreeSizeLimit limit);
  /// Grows a new tree with noisy scores, which replaces `root` if its risk is lower.
  void regrow_tree(Node& root, const ColumnMajorDataset& dataset, TreeSizeLimit limit);
  /// Refines under gates of halving width while the error falls, as it does at a jump or kink.
  void anneal_gates(Node& root, ColumnMajorDataset& grouped);

 private:
  bool split_leaves(Node& node, const ColumnMajorDataset& dataset, std::size_t remaining_depth,
                    double min_error, std::size_t& remaining_leaf_count, double score_noise);
  bool split_worst_leaves(Node& root, const ColumnMajorDataset& dataset,
                          const ColumnMajorDataset& grouped, TreeSizeLimit limit,
                          double min_error_ratio, double score_noise);
  void refine_or_revert(Node& root, ColumnMajorDataset& grouped, double width,
                        int evaluation_count);
  bool refine_and_prune(Node& root, ColumnMajorDataset& grouped, double incumbent_error);

  Evaluator evaluator_;
  Random random_;
};

}  // namespace difftree::detail::crisp
