#include "inference/conformal.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/features.hpp"
#include "inference/error_scale.hpp"

namespace difftree::detail {
namespace {

// With probability `level` or more, a new row's error is at most the held-out error of rank
// ceil((rows + 1) level). If that rank is not stored, the next higher one is used.
double get_conformal_quantile(const HeldOut& held_out, std::size_t output, double level) {
  const auto row_count = static_cast<std::size_t>(held_out.rows);
  const double position = static_cast<double>(row_count + 1) * level;
  const auto rank = static_cast<std::size_t>(std::ceil(position * (1 - 4 * kEpsilon)));
  if (rank > row_count) return kInfinity;
  const VectorView errors = held_out.absolute_errors.row(output);
  return errors[static_cast<std::size_t>(__uint128_t{rank - 1} * errors.size() / row_count)];
}

Matrix compute_error_scales(const Model& model, MatrixView X, MatrixView predictions) {
  const ErrorScale& error_scale = model.report.held_out.value().error_scale.value();
  if (model.inputs.categoricals.empty()) return evaluate_error_scale(error_scale, X, predictions);
  return evaluate_error_scale(error_scale, encode_features(model.inputs, X), predictions);
}

}  // namespace

Interval predict_conformal_interval(const Model& model, MatrixView X, double level,
                                    const PredictOptions& options) {
  const std::optional<HeldOut>& held_out = model.report.held_out;
  require(held_out && !held_out->absolute_errors.empty(),
          "predict_interval requires errors on held-out rows, and this model has none; it was "
          "imported, or fitted with validation_fraction=0");
  Interval interval{predict(model, X, options), {}};
  interval.hi = interval.lo;
  const Matrix scales = held_out->error_scale ? compute_error_scales(model, X, interval.lo)
                                              : Matrix(X.rows(), model.output_count(), 1.0);
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    const double quantile = get_conformal_quantile(*held_out, k, level);
    for (std::size_t i = 0; i < X.rows(); ++i) {
      interval.lo(i, k) -= quantile * scales(i, k);
      interval.hi(i, k) += quantile * scales(i, k);
    }
  }
  return interval;
}

void widen_interval(const Model& model, MatrixView X, double level, const PredictOptions& options,
                    Interval& interval) {
  const std::optional<HeldOut>& held_out = model.report.held_out;
  if (!held_out || !held_out->error_scale || held_out->absolute_errors.empty()) return;
  const Matrix predictions = predict(model, X, options);
  const Matrix scales = evaluate_error_scale(*held_out->error_scale, X, predictions);
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    const double quantile = std::min(get_conformal_quantile(*held_out, k, level),
                                     held_out->absolute_errors.row(k).back());
    for (std::size_t i = 0; i < X.rows(); ++i) {
      const double half_width = quantile * std::sqrt(square(scales(i, k)) - 1);
      if (!(2 * half_width > interval.hi(i, k) - interval.lo(i, k))) continue;
      interval.lo(i, k) = std::min(interval.lo(i, k), predictions(i, k) - half_width);
      interval.hi(i, k) = std::max(interval.hi(i, k), predictions(i, k) + half_width);
    }
  }
}

}  // namespace difftree::detail
