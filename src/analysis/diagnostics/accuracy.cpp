#include <algorithm>
#include <cmath>
#include <limits>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/diagnostics.hpp"
#include "difftree/distribution.hpp"

namespace difftree {
namespace {

void check_observations(const Model& model, MatrixView X, MatrixView y) {
  detail::require(X.rows() > 0, "X has no rows");
  detail::require(y.rows() == X.rows() && y.cols() == model.output_count(),
                  "y has shape ({}, {}), but it must have shape ({}, {})", y.rows(), y.cols(),
                  X.rows(), model.output_count());
  Matrix observed = y.copy();
  if (!model.is_classifier()) {
    std::ranges::replace_if(observed.values(), [](double value) { return std::isnan(value); }, 0.0);
  }
  detail::require_finite("y", observed, model.outputs.names);
}

MatrixView subsample_rows(MatrixView values, std::size_t step) {
  return {values.data(), (values.rows() + step - 1) / step, values.cols(),
          values.row_stride() * static_cast<std::ptrdiff_t>(step), values.col_stride()};
}

Calibration compute_interval_coverage(const Model& model, MatrixView X, MatrixView y, int threads) {
  Calibration result{{}, Matrix(0, y.cols())};
  for (const double level : {0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99}) {
    const Interval interval = predict_interval(model, X, level, {.threads = threads});
    if (std::isinf(interval.hi(0, 0))) break;
    Vector coverage(y.cols()), row_counts(y.cols());
    for (std::size_t i = 0; i < y.rows(); ++i) {
      for (std::size_t k = 0; k < y.cols(); ++k) {
        coverage[k] += interval.lo(i, k) <= y(i, k) && y(i, k) <= interval.hi(i, k) ? 1 : 0;
        row_counts[k] += std::isnan(y(i, k)) ? 0 : 1;
      }
    }
    for (std::size_t k = 0; k < y.cols(); ++k) coverage[k] /= row_counts[k];
    result.claimed.push_back(level);
    result.observed.append_row(coverage);
  }
  return result;
}

Calibration compute_confidence_accuracy(const Model& model, MatrixView X, MatrixView y,
                                        int threads) {
  constexpr std::size_t kBinCount = 10;
  const Matrix probabilities = predict_proba(model, X, false, {.threads = threads}).probabilities;
  Vector rows(kBinCount), confidence(kBinCount), correct(kBinCount);
  for (std::size_t i = 0; i < y.rows(); ++i) {
    const VectorView row = probabilities.row(i);
    const auto best = std::ranges::max_element(row);
    const std::size_t bin = std::min(kBinCount - 1, static_cast<std::size_t>(*best * kBinCount));
    rows[bin] += 1;
    confidence[bin] += *best;
    correct[bin] += static_cast<double>(best - row.begin()) == y(i, 0) ? 1 : 0;
  }
  Calibration result{{}, Matrix(0, 1)};
  for (std::size_t bin = 0; bin < kBinCount; ++bin) {
    if (rows[bin] == 0) continue;
    result.claimed.push_back(confidence[bin] / rows[bin]);
    result.observed.append_row(Vector{correct[bin] / rows[bin]});
  }
  return result;
}

}  // namespace

Parity parity(const Model& model, MatrixView X, MatrixView y, int threads) {
  if (model.is_classifier()) throw WrongModelKind("parity needs a regressor, not a classifier");
  check_observations(model, X, y);
  const std::size_t n = y.rows(), m = y.cols();
  Parity result{predict(model, X, {.threads = threads}), Matrix(n, m), Vector(m), Vector(m),
                Vector(m)};
  for (std::size_t k = 0; k < m; ++k) {
    double row_count = 0.0, mean = 0.0, variation = 0.0, squares = 0.0;
    for (std::size_t i = 0; i < n; ++i) {
      const double residual = result.residuals(i, k) = y(i, k) - result.predicted(i, k);
      if (std::isnan(residual)) continue;
      squares += residual * residual;
      const double deviation = y(i, k) - mean;  // Welford's update.
      mean += deviation / ++row_count;
      variation += deviation * (y(i, k) - mean);
      result.max_error[k] = std::max(result.max_error[k], std::abs(residual));
    }
    result.rmse[k] = std::sqrt(squares / row_count);
    result.r2[k] =
        variation > 0 ? 1 - squares / variation : std::numeric_limits<double>::quiet_NaN();
  }
  return result;
}

Calibration calibration(const Model& model, MatrixView X, MatrixView y, int threads) {
  constexpr std::size_t kMaxRowCount = 10'000;
  check_observations(model, X, y);
  const std::size_t step = (X.rows() + kMaxRowCount - 1) / kMaxRowCount;
  const auto measure =
      model.is_classifier() ? compute_confidence_accuracy : compute_interval_coverage;
  return measure(model, subsample_rows(X, step), subsample_rows(y, step), threads);
}

}  // namespace difftree
