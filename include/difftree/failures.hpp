#pragma once

#include "difftree/predict.hpp"

namespace difftree {

/// (n,): the probability that a run at each row of X (n, p) fails. A failed run is a row given to
/// fit_surrogate in which every output is NaN; the result is 0 if there was none.
Vector predict_failure(const Model& model, MatrixView X, const PredictOptions& options = {});

/// A model whose one output is that probability. Throws InvalidInput if no run failed.
Model make_failure_model(const Model& model);

}  // namespace difftree
