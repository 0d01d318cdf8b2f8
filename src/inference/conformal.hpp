#pragma once

#include "difftree/distribution.hpp"

namespace difftree::detail {

/// The prediction plus and minus the `level` quantile of the model's held-out errors, times their
/// error scale at each row of X.
Interval predict_conformal_interval(const Model& model, MatrixView X, double level,
                                    const PredictOptions& options);

/// Widens `interval`, the central quantiles of a hardened tree under crisp routing, where the error
/// scale exceeds 1 by more than the tree's leaves account for.
void widen_interval(const Model& model, MatrixView X, double level, const PredictOptions& options,
                    Interval& interval);

}  // namespace difftree::detail
