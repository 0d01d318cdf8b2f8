#pragma once

// Evaluating an ErrorScale at rows X (n, p) in the user's units.

#include <vector>

#include "difftree/reports.hpp"
#include "kernels/inference.hpp"

namespace difftree::detail {

/// The Gaussian process on the c centers of an ErrorScale, to which it refers. It holds the
/// workspace of one thread.
class CenterProcess {
 public:
  explicit CenterProcess(const ErrorScale& error_scale);

  /// Computes whitened_covariances() for one row of X.
  void evaluate(MatrixView X, std::size_t row);
  /// (c,): L^-1 times the covariances with the centers.
  VectorView whitened_covariances() const { return whitened_; }

  /// v of ErrorScale's formula, in [0, 1], for kBlockRows rows of X from `first_row`. Those past
  /// the end of X repeat its last row.
  RowBlockVector compute_block_variances(MatrixView X, std::size_t first_row);
  /// r of ErrorScale's formula, for the rows of the last block.
  RowBlockVector compute_block_references(std::size_t output) const;

  /// L, where L L^T is the covariance matrix of the observations at the centers.
  const Matrix& factor() const { return factor_; }

 private:
  void load_point(MatrixView X, std::size_t row);
  void compute_covariances(VectorSpan covariances) const;

  const ErrorScale& error_scale_;
  Matrix columns_;  ///< (p, c): the centers, transformed as point_ is.
  Matrix factor_;
  Matrix inverse_factor_;
  Vector point_;  ///< The row less the first center, in length scales.
  Vector covariances_;
  Vector whitened_;
  Matrix block_points_;  ///< (p, kBlockRows)
  std::vector<RowBlockVector> block_covariances_;
};

/// (n, m), each at least 1, for the model's `predictions` (n, m) at X.
Matrix evaluate_error_scale(const ErrorScale& error_scale, MatrixView X, MatrixView predictions);

}  // namespace difftree::detail
