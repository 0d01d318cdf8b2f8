#pragma once

// Iterates over the rows of X: validates them, transposes them into blocks, and distributes the
// blocks over threads.

#include <functional>
#include <string_view>
#include <vector>

#include "difftree/predict.hpp"
#include "kernels/inference.hpp"

namespace difftree::detail {

using RowBlockVectors = std::vector<RowBlockVector>;

inline StridedWeights view_row_major(const Matrix& matrix) {
  return {matrix.data(), matrix.rows(), matrix.cols(), matrix.cols(), 1};
}

inline StridedWeights transpose(const StridedWeights& weights) {
  return {weights.data, weights.sources, weights.source_stride, weights.units, weights.unit_stride};
}

/// line = line * factor + offset
inline void rescale(RowBlockVector& line, double factor, double offset = 0.0) {
  for (double& value : line.at) value = value * factor + offset;
}

/// Rows [first, first + count) of X. Lanes from `count` on repeat the last row.
struct RowBlock {
  std::size_t first = 0;
  std::size_t count = 0;
  const RowBlockVector* x = nullptr;  ///< The model's features, in the user's units.
};

using BlockTask = std::function<void(const RowBlock&)>;

/// Runs a task on every block of X. `make_task` is called once per thread, so a task may own its
/// workspace. `work_per_row`, in approximate multiply-adds, determines the chunk size and whether
/// threads are started.
void for_each_block(const Model& model, MatrixView X, const PredictOptions& options,
                    std::size_t work_per_row, const std::function<BlockTask()>& make_task);

/// Writes `width` vectors into the block's rows of a row-major array with `width` columns.
void store_rows(const RowBlock& block, const RowBlockVector* lines, std::size_t width, double* out);

/// Whether `routing` resolves to crisp routing for this model.
bool uses_crisp_routing(const Model& model, Routing routing);

/// The rough cost of one row's mean, in multiply-adds.
std::size_t estimate_prediction_work(const Model& model, bool crisp);

/// Each throws WrongModelKind, naming the `operation`.
void require_regressor(const Model& model, std::string_view operation);
void require_soft_regressor(const Model& model, std::string_view operation);

}  // namespace difftree::detail
