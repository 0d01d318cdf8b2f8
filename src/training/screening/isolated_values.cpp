#include "training/screening/isolated_values.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <optional>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kColumnSampleSize = 128;
constexpr std::size_t kFewRowCount = 5;
// A column with at most this many distinct values, each repeated, consists of levels.
constexpr std::size_t kMaxLevelCount = 12;
// A normalised log spacing exceeds this multiple of the tail index with probability e^-8.
constexpr double kTailSpacingThreshold = 8.0;
// Of the distances from the median on the two sides of a gap. A smaller gap hardly widens the box.
constexpr double kMinGapRatio = 2.0;
// Beyond this multiple of the other values' range, neither repetition nor outputs confirm a value.
constexpr double kMaxPlausibleGap = 1e4;

bool is_power_of_ten(double value) {
  return value > 0 && std::abs(std::remainder(std::log10(value), 1.0)) < 1e-7;
}

// Codes such as -99, 999, -999.25 and 9999.9, and the limits of integer types. 99 is a common
// percentage.
bool is_decimal_code(double value) {
  constexpr std::array kIntegerLimits{32767.0,      32768.0,      65535.0,
                                      2147483647.0, 2147483648.0, 4294967295.0};
  const double magnitude = std::abs(value), whole_part = std::floor(magnitude);
  if (magnitude < (value < 0 ? 99 : 999) || magnitude > 1e12) return false;
  if (std::ranges::count(kIntegerLimits, magnitude) > 0) return true;
  if (std::round(std::pow(10.0, std::round(std::log10(magnitude)))) != whole_part + 1) return false;
  const double fraction = magnitude - whole_part;
  // The tolerance admits codes that were stored in single precision.
  return std::ranges::any_of(std::array{0.0, 0.25, 0.9, 0.99, 0.999}, [&](double expected) {
    return std::abs(fraction - expected) < std::min(1e-7 * magnitude, 1e-3);
  });
}

// Penalty values such as 1e6 and 1e30, and the limits of floating-point types.
bool is_overflow_code(double value) {
  const double magnitude = std::abs(value);
  return magnitude >= 1e30 || (magnitude >= 1e6 && is_power_of_ten(magnitude));
}

bool is_code(double value) { return is_decimal_code(value) || is_overflow_code(value); }

template <class Predicate>
std::vector<std::size_t> select_rows(const ColumnView& column, const Predicate& predicate) {
  std::vector<std::size_t> selected;
  for (const std::size_t row : column.rows) {
    if (predicate(column[row])) selected.push_back(row);
  }
  return selected;
}

struct Interval {
  double lo = 0.0;
  double hi = 0.0;

  double width() const { return hi - lo; }
  double compute_distance(double value) const { return std::max({lo - value, value - hi, 0.0}); }
};

Interval compute_range(const ColumnView& column) {
  const Box box =
      compute_column_ranges(column.table.slice_cols(column.column_index, 1), column.rows);
  return {box.lo[0], box.hi[0]};
}

// The range of a column's levels, extended outwards until a gap is large on both a linear and a
// logarithmic scale. `levels` is ascending and has at least two values.
Interval find_level_range(const ColumnView& column, const Vector& levels) {
  Interval range{levels.front(), levels.back()};
  double max_log_step = std::log(2.0);
  for (std::size_t i = 1; i < levels.size(); ++i) {
    if (levels[i - 1] > 0)
      max_log_step = std::max(max_log_step, std::log(levels[i] / levels[i - 1]));
  }
  Vector outside;
  for (const std::size_t row : column.rows) {
    if (range.compute_distance(column[row]) > 0) outside.push_back(column[row]);
  }
  std::ranges::sort(outside, {}, [range](double value) { return range.compute_distance(value); });
  for (const double value : outside) {
    const bool continues_log_spacing =
        range.lo >= 0 && value > range.hi && std::log(value / range.hi) < 1.5 * max_log_step;
    if (range.compute_distance(value) < 2 * range.width() || continues_log_spacing) {
      range = {std::min(range.lo, value), std::max(range.hi, value)};
    }
  }
  return range;
}

// The interval around `median` that ends at the innermost significant gap in the tail, if there is
// one with at most `max_outside_count` distinct values beyond it.
std::optional<Interval> find_tail_gap(const ColumnView& column, double median, double min_distance,
                                      std::size_t max_outside_count) {
  constexpr std::size_t kMinSpacingCount = 3, kMaxSpacingCount = 20;
  Vector distances;
  for (const std::size_t row : column.rows) {
    const double distance = std::abs(column[row] - median);
    if (distance > min_distance) distances.push_back(distance);
  }
  const std::size_t tail_size = 4 * (max_outside_count + kMaxSpacingCount);
  if (distances.size() > tail_size) {
    std::ranges::nth_element(distances, distances.begin() + static_cast<std::ptrdiff_t>(tail_size),
                             std::greater());
    distances.resize(tail_size);
  }
  std::ranges::sort(distances, std::greater());
  distances.erase(std::ranges::unique(distances).begin(), distances.end());
  double radius = kInfinity;
  for (std::size_t count = 1; count <= max_outside_count; ++count) {
    if (count + kMinSpacingCount >= distances.size()) break;
    // The tail index is estimated as if the `count` farthest values were absent, so that they
    // cannot mask each other. That biases it low, so beyond a few they must all be past the gap.
    const VectorView inner = VectorView(distances).subspan(count);
    const double tested_distance = distances[count <= kFewRowCount ? 0 : count - 1];
    if (tested_distance < kMinGapRatio * inner[0]) continue;
    const double tail_estimate = estimate_tail_index(
        inner, 0, std::clamp(inner.size() / 4, kMinSpacingCount, kMaxSpacingCount));
    // A second estimate, which is 0 for uniform values, is steadier where the tail is short.
    const double median_estimate =
        std::log(inner[0] / (2 * inner[inner.size() / 2])) / std::log(inner.size() / 2.0);
    const double tail_index = std::max(tail_estimate, median_estimate);
    const double limit =
        inner[0] * std::max(kMinGapRatio, std::exp(kTailSpacingThreshold * tail_index));
    if (tested_distance >= limit) radius = std::min(radius, limit);
  }
  if (radius == kInfinity) return std::nullopt;
  return Interval{median - radius, median + radius};
}

// Whether at least half of `rows` have an output outside the range that it has in `inner_rows`.
bool has_extreme_outputs(MatrixView outputs, RowSpan rows, RowSpan inner_rows) {
  const Box ranges = compute_column_ranges(outputs, inner_rows);
  const auto is_extreme = [&](std::size_t row) {
    for (std::size_t k = 0; k < outputs.cols(); ++k) {
      const Interval range{ranges.lo[k], ranges.hi[k]};
      if (range.compute_distance(outputs(row, k)) > 0.02 * range.width()) return true;
    }
    return false;
  };
  return 2 * std::ranges::count_if(rows, is_extreme) >= std::ssize(rows);
}

}  // namespace

std::vector<std::size_t> find_sentinel_rows(const ColumnView& column, double min, double max,
                                            bool is_input) {
  if (!is_code(min) && !is_code(max)) return {};
  const auto other_rows = select_rows(column, [](double value) { return !is_code(value); });
  if (other_rows.empty()) return {};
  const Interval range = compute_range({column.table, column.column_index, other_rows});
  Vector sample =
      sample_sorted_values({column.table, column.column_index, other_rows}, kColumnSampleSize);
  const double distinct_count = std::ranges::unique(sample).begin() - sample.begin();
  const double mean_spacing = range.width() / std::max(distinct_count - 1, 1.0);
  const double magnitude = std::max(-range.lo, range.hi);
  const bool is_mostly_codes = 2 * other_rows.size() < column.rows.size();
  // With so few other values, the codes are more likely to be the levels of a design.
  if (is_mostly_codes && distinct_count <= kMaxLevelCount) return {};

  // Powers of ten are common as the levels of an input, but not as results.
  const double min_overflow_ratio = is_input ? 1e3 : 10;
  return select_rows(column, [&](double value) {
    const double gap = range.compute_distance(value);
    if (gap == 0) return false;
    // Beside zeros alone, or very large numbers, such a value can be real.
    if (is_overflow_code(value))
      return gap > min_overflow_ratio * magnitude && magnitude > 0 && magnitude < 1e20;
    return (value < 0 && range.lo >= 0) || gap > std::max(8 * mean_spacing, range.width() / 4);
  });
}

std::vector<std::size_t> find_isolated_rows(const ColumnView& column, double min, double max,
                                            MatrixView outputs) {
  const std::size_t row_count = column.rows.size();
  // More rows than this beyond a gap are a second regime.
  const std::size_t max_count = std::max(std::min(kFewRowCount, row_count / 6), row_count / 50);
  if (max_count == 0) return {};
  const Vector sample = sample_sorted_values(column, kColumnSampleSize);
  const std::size_t sextile = sample.size() / 6;
  const double median = sample[sample.size() / 2];
  const double inner_distance =
      std::max(median - sample[sextile], sample[sample.size() - 1 - sextile] - median);
  // Uniform columns, the usual case, end here without a pass over the rows.
  if (std::max(median - min, max - median) <= kMinGapRatio * inner_distance) return {};

  Vector levels;
  std::size_t singleton_count = 0;
  for (auto first = sample.begin(); first != sample.end();) {
    const auto end = std::upper_bound(first, sample.end(), *first);
    if (end - first > 1) {
      levels.push_back(*first);
    } else {
      ++singleton_count;
    }
    first = end;
  }
  std::optional<Interval> inner_range;
  if (levels.size() >= 2 && levels.size() <= kMaxLevelCount && singleton_count <= sextile / 2 + 1) {
    inner_range = find_level_range(column, levels);
  } else {
    const double min_distance = row_count > 8 * kColumnSampleSize ? inner_distance / 2 : 0.0;
    inner_range = find_tail_gap(column, median, min_distance, max_count);
  }
  if (!inner_range) return {};

  const auto is_outside = [&](double value) { return inner_range->compute_distance(value) > 0; };
  std::vector<std::size_t> rows = select_rows(column, is_outside);
  if (rows.empty()) return {};
  const std::vector<std::size_t> inner_rows = select_rows(column, std::not_fn(is_outside));
  const Interval range = compute_range({column.table, column.column_index, inner_rows});
  const bool is_confirmed = has_extreme_outputs(outputs, rows, inner_rows);
  std::map<double, std::size_t> value_counts;
  for (const std::size_t row : rows) ++value_counts[column[row]];
  // Few rows say little about where the range ends.
  const double min_gap = (0.4 + 30.0 / row_count) * range.width();
  std::erase_if(rows, [&](std::size_t row) {
    const double value = column[row], gap = range.compute_distance(value);
    // A sensor that drops out repeats 0.
    const bool is_level = value_counts[value] > (value == 0 ? max_count : 1);
    return gap < min_gap || ((is_level || is_confirmed) && gap < kMaxPlausibleGap * range.width());
  });
  if (rows.size() > max_count) return {};
  return rows;
}

double estimate_tail_index(VectorView magnitudes, std::size_t first, std::size_t spacing_count) {
  double sum = 0.0;
  for (std::size_t i = first; i < first + spacing_count; ++i) {
    sum += (i + 1) * std::log(magnitudes[i] / magnitudes[i + 1]);
  }
  return sum / spacing_count;
}

}  // namespace difftree::detail
