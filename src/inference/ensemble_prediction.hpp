#pragma once

// The functions of predict.hpp for a model whose function is a TreeEnsemble, before its link.

#include "difftree/predict.hpp"

namespace difftree::detail {

/// Writes (n, m) scores in row-major order.
void predict_ensemble_scores(const Model& model, MatrixView X, VectorSpan scores,
                             const PredictOptions& options);

/// (n, m * p). It is 0 except in linear leaves.
Matrix predict_ensemble_jacobian(const Model& model, MatrixView X, const PredictOptions& options);

/// (n, trees): the index of each row's leaf.
std::vector<std::int64_t> find_ensemble_leaves(const Model& model, MatrixView X, int threads);

}  // namespace difftree::detail
