#include "training/model_selection/fold_data.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxTrainingRowCount = std::size_t{1} << 20;

ScaledRows merge_adjacent_replicates(const ScaledRows& rows) {
  ScaledRows merged{Matrix(0, rows.X.cols())};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i == 0 || !std::ranges::equal(rows.X.row(i), rows.X.row(i - 1))) {
      merged.X.append_row(rows.X.row(i));
      merged.y.append_row(rows.y.row(i));
      if (!rows.dydx.empty()) merged.dydx.append_row(rows.dydx.row(i));
      merged.weights.push_back(rows.get_weight(i));
      continue;
    }
    merged.weights.back() += rows.get_weight(i);
    const double fraction =
        rows.get_weight(i) > 0 ? rows.get_weight(i) / merged.weights.back() : 0.0;
    const auto update_mean = [&](Matrix& means, const Matrix& values) {
      for (std::size_t c = 0; c < values.cols(); ++c) {
        means(means.rows() - 1, c) += fraction * (values(i, c) - means(means.rows() - 1, c));
      }
    };
    update_mean(merged.y, rows.y);
    update_mean(merged.dydx, rows.dydx);
  }
  scale(merged.weights,
        merged.size() / std::accumulate(merged.weights.begin(), merged.weights.end(), 0.0));
  return merged;
}

}  // namespace

ScaledRows prepare_training_rows(const Dataset& data, const Model& model,
                                 std::span<const std::size_t> rows, bool merge_replicates) {
  ScaledRows scaled =
      standardize_rows(data, model, rows.first(std::min(rows.size(), kMaxTrainingRowCount)));
  if (merge_replicates) scaled = merge_adjacent_replicates(scaled);
  if (std::ranges::adjacent_find(scaled.weights, std::not_equal_to()) == scaled.weights.end())
    scaled.weights.clear();
  return scaled;
}

FoldData::FoldData(const Dataset& data, const Model& model, const std::vector<RowSplit>& splits,
                   bool merge_replicates)
    : offsets{0} {
  for (const RowSplit& split : splits) {
    training.push_back(prepare_training_rows(data, model, split.training, merge_replicates));
    validation_rows.insert(validation_rows.end(), split.validation.begin(), split.validation.end());
    offsets.push_back(validation_rows.size());
    unit = split.unit;
  }
  validation = standardize_rows(data, model, validation_rows);
}

Matrix FoldData::copy_validation_inputs(std::size_t fold) const {
  return MatrixView(validation.X)
      .slice_rows(offsets[fold], offsets[fold + 1] - offsets[fold])
      .copy();
}

double FoldData::score_first_fold(const Matrix& errors) const {
  const VectorView weights = validation.weights;
  return compute_mean_rmse(MatrixView(errors).slice_rows(0, offsets[1]),
                           weights.first(std::min(weights.size(), offsets[1])));
}

void FoldData::subtract_predictions(std::size_t fold, const Matrix& predictions,
                                    Matrix& errors) const {
  add_scaled(errors.values().subspan(offsets[fold] * errors.cols(), predictions.size()), -1.0,
             predictions.values());
}

}  // namespace difftree::detail
