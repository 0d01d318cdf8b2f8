#pragma once

// The classifier branches of `predict` and `sample_y`.

#include "difftree/distribution.hpp"
#include "inference/crisp_block.hpp"

namespace difftree::detail {

/// Writes the index of each row's most probable class to `out`. Routes softly if `trees` is empty.
BlockTask make_class_index_task(const Model& model, const CrispTrees& trees, double* out);

/// Fills `draws` (samples, n) with class indices.
void sample_classes(const Model& model, MatrixView X, std::uint64_t seed,
                    const PredictOptions& options, Matrix& draws);

}  // namespace difftree::detail
