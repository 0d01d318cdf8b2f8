#pragma once

// Least squares from the sums of CrispKernels::compute_moments.

#include "training/oblique_tree/column_major_dataset.hpp"

namespace difftree::detail::crisp {

class LeafSolver {
 public:
  explicit LeafSolver(const TreeProblem& problem);

  /// The length of the sums of one set of rows.
  std::size_t size() const { return (terms_ + problem_.outputs) * (terms_ + 1); }
  /// The minimum of the summed squared error plus a small ridge times the correction's squared
  /// norm.
  double solve(const double* sums);
  /// Adds TreeProblem::slope_ridge to sums that were taken about `model`, (m, 1 + f).
  void add_slope_prior(double* sums, const float* model) const;
  /// Adds the correction that the last solve found to `model`, (m, 1 + f).
  void apply_correction(float* model);

 private:
  const TreeProblem& problem_;
  std::size_t terms_;
  Vector lower_;    // L of L D L^T, then L^-1 times each right-hand side, all divided by D.
  Vector inverse_;  // 1 / D
  Vector row_;
};

/// Kish's effective sample size of the rows in `sums`.
inline double compute_effective_row_count(const double* sums) {
  return sums[1] > 0 ? sums[0] * sums[0] / sums[1] : 0.0;
}

/// The ratio of held-out error to training error, by Akaike's final prediction error.
double compute_leaf_optimism(const TreeProblem& problem, double row_count);
double compute_split_optimism(const TreeProblem& problem, double row_count);

}  // namespace difftree::detail::crisp
