#include "training/log_outputs/log_transform.hpp"

#include <algorithm>
#include <functional>
#include <optional>

#include "base/vectors.hpp"
#include "geometry/data_domain/box_coordinates.hpp"
#include "training/screening/column_view.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMinRowCountForLog = 12;
constexpr std::size_t kQuantileSampleSize = 2'048;
constexpr double kMinDynamicRange = 300;
// The same for a positive output with a heavy upper tail, such as a cost per unit of product.
constexpr double kMinHeavyTailRange = 40;
// The tolerances of LP solvers do not resolve a wider range within one output.
constexpr double kMaxDynamicRange = 1e8;
// Limits on the median and the lowest decile, in standard deviations. An output that only
// approaches zero, such as a concentration or a wide Gaussian, is above both.
constexpr double kMaxMedian = 0.2;
constexpr double kMaxLowestDecile = 0.003;
// With a larger fraction of its rows near the maximum, an output is a saturating curve.
constexpr double kMaxPlateauFraction = 0.15;

// `values` is ascending.
double get_quantile(const Vector& values, double level) {
  return values[std::min(static_cast<std::size_t>(level * values.size()), values.size() - 1)];
}

double compute_fraction_below(const Vector& values, double limit) {
  return static_cast<double>(std::ranges::lower_bound(values, limit) - values.begin()) /
         values.size();
}

void set_moments(const ColumnView& column, VectorView weights, LogTransform& transform) {
  const double max_weight = max_abs(weights);
  const auto get_weight = [&](std::size_t row) {
    return weights.empty() ? 1.0 : weights[row] / max_weight;
  };
  double total_weight = 0.0, sum = 0.0, square_sum = 0.0;
  for (const std::size_t row : column.rows) {
    total_weight += get_weight(row);
    sum += get_weight(row) * column[row];
  }
  transform.mean = sum / total_weight;
  for (const std::size_t row : column.rows) {
    square_sum += get_weight(row) * square(column[row] - transform.mean);
  }
  transform.stddev = std::sqrt(square_sum / total_weight);
}

std::optional<LogTransform> choose_log_transform(const ColumnView& column, VectorView weights,
                                                 double min_y, double max_y) {
  LogTransform transform{.output_index = column.column_index, .sign = max_y >= -min_y ? 1.0 : -1.0};
  const double min = transform.sign > 0 ? min_y : -max_y, max = std::max(max_y, -min_y);
  if (max == 0 || std::abs(min) * (min > 0 ? kMinHeavyTailRange : kMinDynamicRange) > max)
    return std::nullopt;
  Vector values = sample_sorted_values(column, kQuantileSampleSize);
  scale(values, transform.sign);
  std::ranges::sort(values);
  if (values.back() <= 0) return std::nullopt;

  // Negative values show additive noise, and zeros the resolution of the measurement.
  if (min <= 0) transform.shift = std::max(-3 * min, *std::ranges::upper_bound(values, 0.0));
  // A thin lower tail would cost binaries for few rows.
  const double min_value = std::max(max / kMaxDynamicRange, get_quantile(values, 0.05) / 30);
  transform.shift = std::max(transform.shift, min_value - min);
  // Mostly zero, as beside a narrow peak or a threshold.
  const bool reaches_zero = min >= 0 && min < kEpsilon * max;
  if (compute_fraction_below(values, transform.shift) > (reaches_zero ? 0.25 : 0.5))
    return std::nullopt;
  if (1 - compute_fraction_below(values, 0.8 * max) > kMaxPlateauFraction) return std::nullopt;
  for (double& value : values) value += transform.shift;
  transform.min_z = std::log(min + transform.shift);
  transform.max_z = std::log(max + transform.shift);

  set_moments(column, weights, transform);
  if (!std::isfinite(transform.stddev)) return std::nullopt;
  const double sampling_error = 0.7 / std::sqrt(values.size());
  const bool is_unresolved =
      get_quantile(values, 0.5 + sampling_error) < kMaxMedian * transform.stddev ||
      (min > 0 &&
       get_quantile(values, 0.1 + sampling_error / 2) < kMaxLowestDecile * transform.stddev);
  // A step between two levels, or a spike, leaves the decades in between empty.
  const auto compute_occupancy = [&](double first, double last) {
    return compute_fraction_below(values, std::exp(transform.min_z + last * transform.span())) -
           compute_fraction_below(values, std::exp(transform.min_z + first * transform.span()));
  };
  const bool spans_decades = is_unresolved && transform.span() >= std::log(kMinDynamicRange) &&
                             compute_occupancy(0.25, 0.75) >= 0.2;
  // Most rows are near the minimum, and the others thin out gradually.
  const bool has_heavy_tail =
      min > 0 && transform.shift == 0 &&
      get_quantile(values, 0.5 + sampling_error) - min < kMaxMedian * transform.stddev &&
      compute_occupancy(0.1, 0.3) >= 0.15 && compute_occupancy(0.3, 0.7) >= 0.04;
  if (!spans_decades && !has_heavy_tail) return std::nullopt;
  return transform;
}

}  // namespace

std::vector<LogTransform> choose_log_transforms(const Dataset& data) {
  const std::vector<std::size_t> rows = list_weighted_rows(data.X.rows(), data.weights);
  if (rows.size() < kMinRowCountForLog) return {};
  const Box ranges = compute_column_ranges(data.y, rows);
  std::vector<LogTransform> transforms;
  for (std::size_t k = 0; k < data.y.cols(); ++k) {
    if (const auto transform =
            choose_log_transform({data.y, k, rows}, data.weights, ranges.lo[k], ranges.hi[k])) {
      transforms.push_back(*transform);
    }
  }
  std::ranges::stable_sort(transforms, std::greater(), &LogTransform::span);
  return transforms;
}

TransformedDataset::TransformedDataset(const Dataset& data,
                                       const std::vector<LogTransform>& transforms)
    : original_(data), y_(data.y.copy()), dydx_(data.dydx.copy()) {
  const std::size_t p = data.X.cols();
  for (std::size_t i = 0; i < y_.rows(); ++i) {
    const bool is_active = data.weights.empty() || data.weights[i] > 0;
    for (const LogTransform& transform : transforms) {
      double& value = y_(i, transform.output_index);
      value = is_active ? transform.apply(value) : transform.max_z;
      if (dydx_.empty()) continue;
      scale(dydx_.row(i).subspan(transform.output_index * p, p),
            is_active ? transform.sign * std::exp(-value) : 0.0);
    }
  }
}

Dataset TransformedDataset::get_dataset() const {
  Dataset transformed = original_;
  transformed.y = y_;
  transformed.dydx = dydx_;
  return transformed;
}

}  // namespace difftree::detail
