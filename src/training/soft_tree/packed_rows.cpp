#include "training/soft_tree/packed_rows.hpp"

#include <algorithm>

#include "base/vectors.hpp"
#include "training/data/standardization.hpp"

namespace difftree::detail {
namespace {

// Only derivatives and rows of negligible weight can be larger. Their squared, whitened residuals
// would overflow a float.
constexpr double kMaxValue = 1e5;

float clamp_to_float(double value) {
  return static_cast<float>(std::clamp(value, -kMaxValue, kMaxValue));
}

}  // namespace

PackedRows::PackedRows(const Dataset& data, const Model& model, std::span<const std::size_t> rows,
                       bool with_slopes, std::size_t batch_size)
    : size_(rows.size()),
      blocks_per_batch_((batch_size + kRowsInBlock - 1) / kRowsInBlock),
      block_rows_(batch_size / blocks_per_batch_),
      with_slopes_(with_slopes) {
  const std::vector<std::size_t> inputs = find_varying_inputs(model);
  const std::size_t p = model.input_count(), q = inputs.size(), m = model.output_count();
  inputs_ = q;
  columns_ = q + 1 + m + (with_slopes ? m * q : 0);
  values_.resize(block_count() * columns_ * kRowsInBlock);

  const auto get_weight = [&](std::size_t row) {
    return data.weights.empty() ? 1.0 : data.weights[row];
  };
  double max_weight = 0.0, total = 0.0, squares = 0.0;
  for (const std::size_t row : rows) max_weight = std::max(max_weight, get_weight(row));
  for (const std::size_t row : rows) {
    total += get_weight(row) / max_weight;
    squares += square(get_weight(row) / max_weight);
  }
  effective_size_ = rows.empty() ? 0.0 : square(total) / squares;

  const Scaling &in = model.inputs.scaling, &out = model.outputs.scaling;
  for (std::size_t i = 0; i < size_; ++i) {
    const std::size_t row = rows[i];
    float* next = &values_[get_index(i, 0)];
    std::size_t column = 0;
    const auto append = [&](float value) { next[kRowsInBlock * column++] = value; };
    for (const std::size_t j : inputs)
      append(clamp_to_float((data.X(row, j) - in.mean[j]) / in.scale[j]));
    append(static_cast<float>(get_weight(row) / max_weight * size_ / total));
    for (std::size_t k = 0; k < m; ++k) {
      append(clamp_to_float((data.y(row, k) - out.mean[k]) / out.scale[k]));
    }
    for (std::size_t k = 0; k < m && with_slopes; ++k) {
      for (const std::size_t j : inputs) {
        append(clamp_to_float(data.dydx(row, k * p + j) * in.scale[j] / out.scale[k]));
      }
    }
  }
}

}  // namespace difftree::detail
