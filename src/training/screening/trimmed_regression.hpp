#pragma once

#include <vector>

#include "training/screening/neighbor_index.hpp"

namespace difftree::detail {

struct TrimmedFit {
  double intercept = 0.0;        ///< The fitted value at the origin.
  double leverage = 0.0;         ///< The variance of `intercept` over that of the residuals.
  double residual_stddev = 0.0;  ///< Of the rows that were not trimmed.
  Vector residuals;
  std::vector<std::size_t> trimmed_indices;  ///< Into `residuals`, ascending.
};

/// Polynomial least squares on a few rows, repeated without the rows whose residuals are far
/// above the median.
class TrimmedRegression {
 public:
  /// `degree` is 0, 1 or 2. The polynomial is centred on the inputs of `origin_row`.
  TrimmedRegression(const NeighborIndex& index, RowSpan rows, std::size_t origin_row, int degree);

  static std::size_t count_terms(std::size_t dimension, int degree);

  /// `targets` has one value per row. Only residuals above `min_trimmed_residual` are trimmed. The
  /// first fit is without the rows at `initially_trimmed`, so that they cannot mask each other.
  TrimmedFit fit(VectorView targets, double min_trimmed_residual,
                 std::vector<std::size_t> initially_trimmed) const;

 private:
  // Fills every field of `result` from its `trimmed_indices`.
  void solve(VectorView targets, TrimmedFit& result) const;

  Matrix features_;  // (terms, rows)
  Matrix gram_;      // Lower triangle, with the ridge.
  Matrix factor_;    // Its Cholesky factor.
};

}  // namespace difftree::detail
