#pragma once

// Projection of many inputs onto fewer directions, on which the search runs.

#include "base/monitor.hpp"
#include "training/oblique_tree/column_major_dataset.hpp"
#include "training/oblique_tree/node.hpp"

namespace difftree::detail::crisp {

/// Models the function as an affine trend in all inputs, plus a tree on
/// TreeSearchOptions::max_input_count orthonormal directions. Keeps references to its arguments.
class Subspace {
 public:
  /// Spans the normals of `initial`, as many as fit, and then the inputs on which the trend's
  /// residuals depend most.
  Subspace(const ScaledRows& rows, const Node& initial, const CrispTreeOptions& options,
           Monitor& monitor);

  /// The projected inputs, with the trend's residuals as outputs.
  const ScaledRows& rows() const { return projected_; }
  void project_splits(Node& root) const;
  /// The whole function, from a tree fitted to rows().
  AffineTree lift_tree(AffineTree tree) const;

 private:
  /// The affine fit to `rows`, or zero if they are too few.
  AffineTree fit_trend(const ScaledRows& rows) const;
  void add_direction(Vector direction);

  const ScaledRows& original_;
  const CrispTreeOptions& options_;
  Monitor& monitor_;
  AffineTree trend_;  // One leaf.
  Matrix basis_;      // (directions, q)
  ScaledRows projected_;
};

}  // namespace difftree::detail::crisp
