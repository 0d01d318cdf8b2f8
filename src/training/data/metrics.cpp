#include "training/data/metrics.hpp"

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"
#include "difftree/predict.hpp"

namespace difftree::detail {
namespace {

// Resolves levels to 0.1%, and keeps the model file small.
constexpr std::size_t kMaxOrderStatistics = 1'000;

}  // namespace

Vector compute_column_rmse(MatrixView errors, VectorView weights) {
  Vector rmse(errors.cols());
  double total_weight = 0.0;
  for (std::size_t i = 0; i < errors.rows(); ++i) {
    const double weight = weights.empty() ? 1.0 : weights[i];
    total_weight += weight;
    for (std::size_t k = 0; k < rmse.size(); ++k) rmse[k] += weight * square(errors(i, k));
  }
  for (double& value : rmse) value = std::sqrt(value / total_weight);
  return rmse;
}

double compute_mean_rmse(MatrixView errors, VectorView weights, VectorView scales) {
  const Vector rmse = compute_column_rmse(errors, weights);
  double mean = 0.0;
  for (std::size_t k = 0; k < rmse.size(); ++k)
    mean += rmse[k] / (scales.empty() ? 1.0 : scales[k]) / rmse.size();
  return mean;
}

std::optional<HeldOut> summarize_held_out(MatrixView errors, std::string_view unit) {
  const std::size_t n = errors.rows(), m = errors.cols();
  if (n == 0) return std::nullopt;
  const std::size_t statistic_count = std::min(n, kMaxOrderStatistics);
  HeldOut summary{static_cast<std::int64_t>(n), compute_column_rmse(errors),
                  Matrix(m, statistic_count)};
  summary.unit = unit;
  Vector magnitudes(n);
  for (std::size_t k = 0; k < m; ++k) {
    for (std::size_t i = 0; i < n; ++i) magnitudes[i] = std::abs(errors(i, k));
    std::ranges::sort(magnitudes);
    for (std::size_t i = 1; i <= statistic_count; ++i) {
      summary.absolute_errors(k, i - 1) =
          magnitudes[(i * n + statistic_count - 1) / statistic_count - 1];
    }
  }
  return summary;
}

ValidationErrors compute_validation_errors(const Model& model, const Dataset& data,
                                           const RowSplit& split) {
  const std::vector<std::size_t>& rows = split.validation;
  if (rows.empty()) return {};
  Matrix errors = predict(model, data.X.copy_rows(rows), {.threads = 1});
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t k = 0; k < errors.cols(); ++k)
      errors(i, k) = data.y(rows[i], k) - errors(i, k);
  }
  return {rows, std::move(errors), split.unit};
}

std::optional<HeldOut> measure_held_out(const Model& model, const Dataset& data,
                                        const RowSplit& split) {
  return summarize_held_out(compute_validation_errors(model, data, split).errors, split.unit);
}

ValidationErrors select_larger_errors(ValidationErrors fold_errors, ValidationErrors level_errors,
                                      VectorView scales) {
  // The fewest errors that give a finite 95% interval.
  constexpr std::size_t kMinErrorCount = 19;
  if (level_errors.errors.empty()) return fold_errors;
  const double fold_rmse = compute_mean_rmse(fold_errors.errors, {}, scales);
  const double level_rmse = compute_mean_rmse(level_errors.errors, {}, scales);
  if (level_rmse <= fold_rmse) return fold_errors;
  if (level_errors.errors.rows() >= std::min(kMinErrorCount, fold_errors.errors.rows()) ||
      fold_rmse == 0) {
    return level_errors;
  }
  scale(fold_errors.errors.values(), level_rmse / fold_rmse);
  fold_errors.unit = level_errors.unit;
  return fold_errors;
}

}  // namespace difftree::detail
