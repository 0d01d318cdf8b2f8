#pragma once

#include <cstdint>
#include <vector>

#include "difftree/limits.hpp"

namespace difftree::detail {

/// The heuristics of the search for splits. Work is in the units of Evaluator::work.
struct TreeSearchOptions {
  /// The budget of a tree with two leaves. It grows with the square root of the leaf count.
  double work_per_split = 3e7;
  /// With fewer rows the budget shrinks in proportion, since a longer search only overfits.
  double full_work_row_count = 1'200;
  /// The fraction of the budget for the pilot tree, which decides whether to distill.
  double pilot_work_fraction = 0.08;
  /// The fraction within which restarts begin. They escape a poor root split on noisy rows.
  double restart_work_fraction = 0.7;
  /// A restart improves the best of up to this many new trees, since growth alone is unreliable.
  std::size_t max_trees_per_restart = 8;
  /// The standard deviation added to the log risk of split candidates, so that restarts differ.
  double score_noise = 0.4;
  /// Regrows subtrees of every size, which repairs the lower levels of large trees.
  bool regrow_subtrees = true;
  /// A split counts as this many times 1 + q parameters, because it is selected from many. Larger
  /// values prune true structure from small datasets.
  double split_parameter_factor = 2.5;
  /// If the inputs are nearly collinear, every leaf has a ridge on its slopes of this times the
  /// tree's squared error. Another split is then preferred to the large opposing slopes that
  /// interpolate a few design points. On other inputs the ridge would only bias small leaves.
  double slope_prior_weight = 3e-3;
  /// Inputs are nearly collinear if an eigenvalue of their covariance is below this.
  double collinear_eigenvalue = 0.01;
  /// With one input and at most this many leaves, dynamic programming (cubic in the leaf count)
  /// gives a start so good that `segment_work_fraction` of the budget suffices.
  std::size_t max_segment_count = 256;
  double segment_work_fraction = 0.1;
  /// See snap_splits. With more rows, the sampling error of a split is negligible.
  std::size_t max_snapped_row_count = 20'000;
  /// See correct_misrouted_rows. One row on the wrong side of a jump biases a whole leaf.
  int max_reflection_count = 60;
  /// With more inputs the search runs on a Subspace, since its cost per row is quadratic in them.
  std::size_t max_input_count = 32;
};

/// When and how a tree is fitted to synthetic samples of a smooth teacher.
struct TreeDistillationOptions {
  bool enabled = true;
  std::size_t min_row_count = 16;  ///< The teacher's cross-validation needs two rows per fold.
  std::size_t max_sample_count = 100'000;
  /// Limits the leaf count. Further leaves cost binaries and time, and gain nothing.
  std::size_t real_rows_per_leaf = 3;
  /// A student is discarded if its error on the rows exceeds this multiple of the pilot's risk.
  /// Between discrete designs, the samples can draw the leaves away from the rows.
  double max_student_error_ratio = 1.5;
  /// The teacher must beat the pilot's training error times its optimism to this power. At 0 the
  /// teacher loses on noisy smooth functions, and at 1 it wins at jumps.
  double optimism_exponent = 0.6;
  /// If the teacher's error exceeds this fraction of the pilot's, the pilot is polished and
  /// compared again: at a jump, polishing lowers its error severalfold.
  double recheck_error_ratio = 0.5;
  /// With fewer real rows the budget shrinks as their square root; the teacher's error dominates.
  double full_work_row_count = 3'600;
};

struct CrispTreeOptions {
  std::size_t max_leaves = 32;
  std::size_t max_depth = limits::kCrispDepth;
  /// The splits of each of the `max_depth` levels share one hyperplane, and `split_ids` are levels.
  /// Where a level's split is missing, the cells that it would separate share one model.
  bool tied = false;
  std::vector<bool> affine_outputs;  ///< (m,): false for constant leaves. Empty means all true.
  double jacobian_weight = 1.0;      ///< Of the squared slope errors, where the rows have dydx.
  double ridge = 1e-6;               ///< The minimum ridge of fit_leaves.
  double effort = 1.0;               ///< Scales the budget of the search.
  std::uint64_t seed = 0;
  TreeSearchOptions search;
  TreeDistillationOptions distillation;
};

/// What a fit may do with the splits of its initial tree.
enum class SplitUpdate {
  search,  ///< They are one starting point of a global search.
  polish,  ///< They move locally, and no split is added.
  none,    ///< They are fixed, but those that the rows do not support are pruned.
};

}  // namespace difftree::detail
