#pragma once

#include "training/oblique_tree/evaluator.hpp"

namespace difftree::detail::crisp {

struct RefinementOptions {
  /// A gate's half-width, in standard deviations of its node's rows, or in a tied tree the root's.
  double width = 0.0;
  int evaluations = 0;
  double tolerance = 3e-4;  ///< As in LbfgsOptions.
};

/// Moves all the splits of an evaluated tree together, by L-BFGS on Evaluator::compute_soft_error,
/// and evaluates it again without pruning. Returns the soft error. It leaves the rows of `grouped`
/// ordered by leaf, which makes later evaluations of a similar tree several times faster.
double refine_splits(Node& root, ColumnMajorDataset& grouped, const RefinementOptions& refinement,
                     Evaluator& evaluator);

}  // namespace difftree::detail::crisp
