#pragma once

#include "base/random.hpp"
#include "training/oblique_tree/evaluator.hpp"

namespace difftree::detail::crisp {

/// A plane on which to split an evaluated leaf that holds the rows of `dataset`, or an empty vector
/// if they cannot be split. `score_noise` >= 0 is about the standard deviation of the noise that is
/// added to each candidate's log risk, so that repeated calls explore.
Vector propose_split(const Node& leaf, const ColumnMajorDataset& dataset, double score_noise,
                     Random& random, Evaluator& evaluator);

}  // namespace difftree::detail::crisp
