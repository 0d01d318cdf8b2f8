#pragma once

#include "training/oblique_tree/evaluator.hpp"

namespace difftree::detail::crisp {

/// At a jump, annealing can leave a row on the wrong side of a split and outside its gate, where
/// the gradient is zero. While one row dominates the error of the evaluated tree, this reflects the
/// nearest split across that row (Motzkin and Schoenberg's relaxation), and keeps the best tree.
void correct_misrouted_rows(Node& root, const ColumnMajorDataset& dataset, Evaluator& evaluator);

}  // namespace difftree::detail::crisp
