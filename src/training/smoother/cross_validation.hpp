#pragma once

#include <vector>

#include "difftree/fit_smoother.hpp"
#include "training/smoother/knot_system.hpp"

namespace difftree::detail {

/// One output's normal equations, summed by fold, so that the cost of evaluating a weight is
/// independent of the row count. Weights are in the systems' units: unit knot spacing and
/// standardised values.
class FoldedSmoother {
 public:
  FoldedSmoother(std::vector<KnotSystem> folds, Penalty penalty, Monitor& monitor);

  /// The knot values from all rows.
  Vector fit(double weight) const;
  /// For each fold, the knot values from the other folds' rows; empty if it holds no rows, or all.
  std::vector<Vector> fit_without_each_fold(double weight) const;
  /// The weight with the least cross-validated squared error.
  double select_weight() const;

 private:
  Vector solve(const KnotSystem& system, double weight, double tolerance) const;
  double compute_validation_error(double weight) const;

  std::vector<KnotSystem> folds_;
  KnotSystem all_rows_;
  Penalty penalty_;
  Monitor& monitor_;
};

}  // namespace difftree::detail
