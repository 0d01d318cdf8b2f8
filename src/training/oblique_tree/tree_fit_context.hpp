#pragma once

// One set of rows, real or synthetic, and the steps that fit a tree to it.

#include "training/oblique_tree/tree_grower.hpp"

namespace difftree::detail::crisp {

/// The row count that gives each parameter of a tree `rows_per_parameter`, or `min_row_count`.
std::size_t compute_sample_count(std::size_t leaf_count, std::size_t input_count,
                                 std::size_t rows_per_parameter, std::size_t min_row_count);

/// Keeps references to its arguments.
class TreeFitContext {
 public:
  TreeFitContext(const ScaledRows& rows, const CrispTreeOptions& options, TreeSizeLimit limit,
                 Monitor& monitor);

  const ScaledRows& rows() const { return rows_; }
  const CrispTreeOptions& options() const { return options_; }
  const TreeProblem& problem() const { return problem_; }
  /// The rows, or a sample if there are very many.
  const ColumnMajorDataset& dataset() const { return dataset_; }
  TreeSizeLimit limit() const { return limit_; }
  Monitor& monitor() const { return monitor_; }

  void evaluate_tree(Node& root) { grower_.evaluator().evaluate_tree(root, grouped_, false); }
  /// The best tree found with `work_fraction` of a whole fit's budget. `start` is one candidate.
  Node search_splits(const Node& start, double work_fraction);
  /// Adds the splits that all the rows support, if the search used only a sample of them.
  void extend_splits(Node& root);
  /// Optimises the splits locally, on more rows than the search uses. See snap_splits for `snap`.
  void polish_splits(Node& root, bool snap);
  AffineTree fit_leaves(const Node& root) const;

 private:
  std::size_t count_search_rows() const;
  void scale_slope_prior(Node root);

  const ScaledRows& rows_;
  const CrispTreeOptions& options_;
  TreeSizeLimit limit_;
  Monitor& monitor_;
  TreeProblem problem_;
  ColumnMajorDataset dataset_;
  ColumnMajorDataset grouped_;  // The same rows, which refine_splits reorders.
  TreeGrower grower_;
  std::uint64_t search_count_ = 0;
};

}  // namespace difftree::detail::crisp
