#pragma once

// Imposes constraints on a tree with fixed splits. They are linear in the leaves' coefficients, so
// the violations are added to the least-squares problem until there are none.

#include <vector>

#include "solvers/constrained_least_squares.hpp"
#include "training/constrained/scaled_constraints.hpp"
#include "training/data/standardization.hpp"

namespace difftree::detail {

struct TreeStructure {
  std::vector<bool> affine_outputs;      ///< (m,), or empty for all. The others stay constant.
  std::vector<bool> continuous_outputs;  ///< (m,), or empty for none.
  /// For each facet, the equalities that make an output continuous. Unknown leaf * (1 + q) + index
  /// is the intercept (index 0) or a slope.
  std::vector<std::vector<AffineExpression>> continuity;
};

/// The Gram matrix (1 + q, 1 + q) of the rows in each leaf, with the constant first.
Matrix compute_leaf_grams(const AffineTree& tree, const ScaledRows& rows);

/// Changes the leaves as little as possible, in the mean square over `rows`.
void project_tree(AffineTree& tree, const ScaledRows& rows, const ScaledConstraints& constraints,
                  const TreeStructure& structure, Monitor& monitor);

}  // namespace difftree::detail
