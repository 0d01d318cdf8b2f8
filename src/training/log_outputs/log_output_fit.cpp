#include "training/log_outputs/log_output_fit.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "difftree/predict.hpp"
#include "geometry/data_domain/box_coordinates.hpp"
#include "inference/error_scale.hpp"
#include "models/relu_network.hpp"
#include "training/log_outputs/exponential_layer.hpp"
#include "training/uncertainty/interval_scale.hpp"

namespace difftree::detail {
namespace {

// Widths of the exponential's segments in log units. The first errs by up to 35%, the second by 6%.
constexpr double kMaxSegmentWidth = 2.5;
constexpr double kInitialSegmentWidth = 1.0;
// The exponential gets no more units once its error is this fraction of the logarithm's.
constexpr double kNegligibleErrorFraction = 0.2;
// Another division of the units is tried if it is predicted to lower the error by this ratio.
constexpr double kMinRefitGain = 1.15;
// The exponential extends beyond the rows' range by at most this fraction of it on each side.
constexpr double kMaxRangeExtension = 0.3;

double sum_spans(const std::vector<LogTransform>& transforms) {
  double sum = 0.0;
  for (const LogTransform& transform : transforms) sum += transform.span();
  return sum;
}

// Gives each output one unit, and each further unit to the output with the widest segments, until
// every width is below the output's entry in `sufficient_widths`.
std::vector<std::size_t> allocate_units(const std::vector<LogTransform>& transforms,
                                        std::size_t unit_count, const Vector& sufficient_widths) {
  std::vector<std::size_t> counts(transforms.size(), 1);
  for (std::size_t total = counts.size(); total < unit_count; ++total) {
    std::pair<double, std::size_t> widest{0.0, 0};
    for (std::size_t t = 0; t < counts.size(); ++t) {
      const double width = transforms[t].span() / counts[t];
      if (width > sufficient_widths[t]) widest = std::max(widest, {width, t});
    }
    if (widest.first == 0) break;
    ++counts[widest.second];
  }
  return counts;
}

// Widens the range of z to what the network reaches towards the corners of the box, by a greedy
// search from the rows with the extreme values.
void extend_range(const Model& model, const Dataset& log_data, LogTransform& transform) {
  NetworkEvaluator evaluator(*model.get_network());
  const Box& box = model.inputs.box.value();
  const std::size_t k = transform.output_index;
  const std::vector<std::size_t> rows = list_weighted_rows(log_data.X.rows(), log_data.weights);
  const auto find_extension = [&](double sign) {
    const std::size_t row =
        std::ranges::max(rows, {}, [&](std::size_t i) { return sign * log_data.y(i, k); });
    Vector x(model.input_count());
    log_data.X.copy_row(row, x);
    double best = sign * evaluator.evaluate(x)[k];
    for (std::size_t j = 0; j < x.size(); ++j) {
      for (const double side : {box.lo[j], box.hi[j]}) {
        const double previous = std::exchange(x[j], side), value = sign * evaluator.evaluate(x)[k];
        if (value <= best) x[j] = previous;
        best = std::max(best, value);
      }
    }
    return std::clamp(best - sign * log_data.y(row, k), 0.0, kMaxRangeExtension * transform.span());
  };
  const double lower_extension = find_extension(-1), upper_extension = find_extension(1);
  // With a shift, smaller values are below the resolution of the rows.
  if (transform.shift == 0) transform.min_z -= lower_extension;
  transform.max_z += upper_extension;
}

// A network for the logarithms, and the exponentials that the remaining units allow.
class LogOutputFit {
 public:
  LogOutputFit(ValidatedModel fit, const Dataset& log_data, std::vector<LogTransform> transforms,
               std::size_t max_unit_count)
      : fit_(std::move(fit)),
        transforms_(std::move(transforms)),
        max_unit_count_(max_unit_count),
        errors_(compute_column_rmse(fit_.validation.errors)) {
    for (LogTransform& transform : transforms_) extend_range(fit_.model, log_data, transform);
  }

  std::size_t count_network_units() const { return fit_.model.get_network()->hidden_units(); }

  // The geometric mean over the outputs of the held-out error, exponentials included, if the
  // network had `unit_count` units. Its own error is taken to be inversely proportional to their
  // number.
  double estimate_error(std::size_t unit_count) const {
    Vector errors = errors_;
    scale(errors, (count_network_units() + 1.0) / (unit_count + 1));
    const std::vector<std::size_t> counts =
        allocate_units(transforms_, max_unit_count_ - unit_count, Vector(transforms_.size()));
    for (std::size_t t = 0; t < transforms_.size(); ++t) {
      double& error = errors[transforms_[t].output_index];
      error = std::hypot(error, estimate_exponential_error(transforms_[t].span() / counts[t]));
    }
    double log_sum = 0.0;
    for (std::size_t k = 0; k < errors.size(); ++k) {
      // An output that is already exact does not compete for units.
      log_sum += std::log(errors[k] + 1e-4 * fit_.model.outputs.scaling.scale[k]);
    }
    return std::exp(log_sum / errors.size());
  }

  std::vector<PiecewiseExponential> make_exponentials() const {
    Vector sufficient_widths;
    for (const LogTransform& transform : transforms_) {
      sufficient_widths.push_back(
          std::sqrt(kNegligibleErrorFraction * errors_[transform.output_index] /
                    estimate_exponential_error(1.0)));
    }
    const std::vector<std::size_t> counts =
        allocate_units(transforms_, max_unit_count_ - count_network_units(), sufficient_widths);
    std::vector<PiecewiseExponential> exponentials;
    for (std::size_t t = 0; t < transforms_.size(); ++t) {
      exponentials.push_back(approximate_exponential(transforms_[t], counts[t]));
    }
    return exponentials;
  }

  Model assemble(const Dataset& data) && {
    const std::vector<PiecewiseExponential> exponentials = make_exponentials();
    Model& model = fit_.model;
    for (std::size_t t = 0; t < transforms_.size(); ++t) {
      const std::size_t k = transforms_[t].output_index;
      model.outputs.scaling.mean[k] = transforms_[t].mean;
      model.outputs.scaling.scale[k] = transforms_[t].stddev;
      model.report.findings.log_outputs.push_back(static_cast<std::int64_t>(k));
      for (Candidate& candidate : model.report.candidates) {
        candidate.binaries += std::ssize(exponentials[t].knots);
      }
    }
    std::ranges::sort(model.report.findings.log_outputs);
    append_exponential_layer(std::get<ReluNetwork>(model.function), exponentials);
    convert_held_out_errors(data, exponentials);
    return std::move(model);
  }

 private:
  // Restates the held-out errors in the user's units, and makes the intervals proportional to the
  // prediction.
  void convert_held_out_errors(const Dataset& data,
                               const std::vector<PiecewiseExponential>& exponentials) {
    HeldOut& held_out = fit_.model.report.held_out.value();
    const std::size_t p = data.X.cols(), m = data.y.cols();
    ErrorScale error_scale =
        held_out.error_scale.value_or(ErrorScale{.inverse_length_scales = Vector(p),
                                                 .centers = Matrix(0, p),
                                                 .variance_gains = Vector(m),
                                                 .magnitude_gains = Vector(m)});
    const std::vector<std::size_t>& rows = fit_.validation.rows;
    Matrix errors = fit_.validation.errors, predictions = data.y.copy_rows(rows);
    add_scaled(predictions.values(), -1.0, errors.values());
    for (std::size_t t = 0; t < transforms_.size(); ++t) {
      const LogTransform& transform = transforms_[t];
      const std::size_t k = transform.output_index;
      Vector column_predictions(rows.size()), column_errors(rows.size());
      for (std::size_t i = 0; i < rows.size(); ++i) {
        const double y = data.y(rows[i], k);
        predictions(i, k) = column_predictions[i] =
            exponentials[t].evaluate(transform.apply(y) - errors(i, k));
        errors(i, k) = column_errors[i] = y - predictions(i, k);
      }
      // The reference is for the logarithm, so it cannot be compared with the output.
      if (!error_scale.reference_gains.empty()) error_scale.reference_gains[k] = 0.0;
      // With a shift, the errors show where they turn from absolute to relative.
      error_scale.magnitude_gains[k] = transform.shift > 0
                                           ? fit_magnitude_gain(column_predictions, column_errors)
                                           : 10 * std::exp(-transform.min_z);
    }
    held_out.rmse = compute_column_rmse(errors);
    const Matrix scales = evaluate_error_scale(error_scale, data.X.copy_rows(rows), predictions);
    for (std::size_t e = 0; e < errors.size(); ++e) errors.data()[e] /= scales.data()[e];
    const Matrix normalized = summarize_held_out(errors).value().absolute_errors;
    for (const LogTransform& transform : transforms_) {
      std::ranges::copy(normalized.row(transform.output_index),
                        held_out.absolute_errors.row(transform.output_index).begin());
    }
    held_out.error_scale = std::move(error_scale);
  }

  ValidatedModel fit_;
  std::vector<LogTransform> transforms_;
  std::size_t max_unit_count_;
  Vector errors_;  // The network's held-out RMSE for each output.
};

}  // namespace

std::optional<Model> fit_log_outputs(const Dataset& data, std::size_t max_unit_count,
                                     const NetworkFitter& fit_network) {
  std::vector<LogTransform> transforms = choose_log_transforms(data);
  return fit_log_outputs(data, transforms, max_unit_count, fit_network);
}

std::optional<Model> fit_log_outputs(const Dataset& data, std::vector<LogTransform>& transforms,
                                     std::size_t max_unit_count, const NetworkFitter& fit_network) {
  const auto count_segments = [&](double width) {
    return static_cast<std::size_t>(std::ceil(sum_spans(transforms) / width));
  };
  const std::size_t max_segment_count = max_unit_count - max_unit_count / 4;
  while (count_segments(kMaxSegmentWidth) > max_segment_count) transforms.pop_back();
  if (transforms.empty()) return std::nullopt;

  const TransformedDataset transformed(data, transforms);
  const Dataset log_data = transformed.get_dataset();
  const auto fit = [&](std::size_t unit_count) {
    return LogOutputFit(fit_network(log_data, unit_count), log_data, transforms, max_unit_count);
  };
  const std::size_t segment_count =
      std::clamp(max_unit_count / 2, count_segments(kMaxSegmentWidth), max_segment_count);
  const std::size_t first_budget =
      max_unit_count -
      std::min(segment_count, std::max(count_segments(kInitialSegmentWidth), max_unit_count / 4));
  LogOutputFit first = fit(first_budget);

  // A network that left part of its budget unused would not use a larger one.
  const std::size_t used_count = first.count_network_units();
  const std::size_t max_budget =
      used_count < first_budget ? used_count : max_unit_count - count_segments(kMaxSegmentWidth);
  const double first_error = first.estimate_error(used_count);
  std::pair<double, std::size_t> best{first_error, used_count};
  // The model of the error holds only near the measured size.
  for (std::size_t budget = (used_count + 2) / 3; budget <= max_budget; ++budget) {
    best = std::min(best, {first.estimate_error(budget), budget});
  }
  if (kMinRefitGain * best.first < first_error) {
    LogOutputFit second = fit(best.second);
    if (second.estimate_error(second.count_network_units()) < first_error) {
      return std::move(second).assemble(data);
    }
  }
  return std::move(first).assemble(data);
}

Matrix predict_log_outputs(const ValidatedModel& fit, const Dataset& log_data,
                           const std::vector<LogTransform>& transforms,
                           std::size_t max_unit_count) {
  Matrix predictions = predict(fit.model, log_data.X);
  for (const PiecewiseExponential& exponential :
       LogOutputFit(fit, log_data, transforms, max_unit_count).make_exponentials()) {
    for (std::size_t i = 0; i < predictions.rows(); ++i) {
      double& value = predictions(i, exponential.output_index);
      value = exponential.evaluate(value);
    }
  }
  return predictions;
}

}  // namespace difftree::detail
