#pragma once

// The teacher of crisp trees. It is less accurate than a Gaussian process but much cheaper to fit,
// and a tree's approximation error exceeds that of either.

#include "training/data/standardization.hpp"
#include "training/distillation/smooth_regressor.hpp"

namespace difftree::detail {

/// An affine function plus Hardy's multiquadrics centred on some of the rows.
struct RbfRegressor final : SmoothRegressor {
  Matrix metric;        ///< (q, q): distances are Euclidean between the points metric x.
  double offset = 0.0;  ///< Added to the squared distances; larger values are smoother.
  Matrix centers;       ///< (c, q), already multiplied by the metric.
  Matrix weights;       ///< (m, c + 1 + q): of the multiquadrics, of 1 and of x.
  /// The cross-validated mean squared error, summed over outputs; infinite if the fit failed.
  double error = 0.0;

  Matrix predict(const Matrix& X, Monitor& monitor) const override;
};

/// Selects the metric, the offset and a ridge by cross-validation on contiguous folds of the first
/// rows, of which there must be at least 8. `jacobian_weight` is 0 without derivatives. The rows of
/// `slopes` (any, q) estimate gradients about their mean, and give an initial metric.
RbfRegressor fit_rbf_regressor(const ScaledRows& rows, double jacobian_weight, const Matrix& slopes,
                               Monitor& monitor);

}  // namespace difftree::detail
