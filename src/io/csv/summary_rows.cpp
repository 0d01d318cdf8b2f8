#include "io/csv/summary_rows.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/text.hpp"

namespace difftree::detail {
namespace {

// A summary label further than this many rows from the end is treated as a category.
constexpr std::size_t kMaxTrailingRowCount = 4;

constexpr auto kSummaryLabels = std::to_array<std::string_view>({"total",
                                                                 "totals",
                                                                 "grandtotal",
                                                                 "subtotal",
                                                                 "subtotals",
                                                                 "sum",
                                                                 "mean",
                                                                 "means",
                                                                 "average",
                                                                 "averages",
                                                                 "avg",
                                                                 "median",
                                                                 "min",
                                                                 "minimum",
                                                                 "max",
                                                                 "maximum",
                                                                 "std",
                                                                 "stddev",
                                                                 "stdev",
                                                                 "stdevp",
                                                                 "stdevs",
                                                                 "sd",
                                                                 "standarddeviation",
                                                                 "stderr",
                                                                 "standarderror",
                                                                 "variance",
                                                                 "count",
                                                                 "summe",
                                                                 "gesamt",
                                                                 "mittelwert",
                                                                 "durchschnitt",
                                                                 "moyenne",
                                                                 "somme",
                                                                 "promedio"});

// Returns the entry of kSummaryLabels that `cell` spells, ignoring case and punctuation, or "".
std::string_view match_summary_label(std::string_view cell) {
  constexpr std::size_t kMaxLabelLength = 24;
  if (cell.size() > kMaxLabelLength) return {};
  std::array<char, kMaxLabelLength> letters{};
  std::size_t length = 0;
  for (const char c : cell) {
    if ((c | 32) >= 'a' && (c | 32) <= 'z') {
      letters[length++] = static_cast<char>(c | 32);
    } else if (c != ' ' && c != '.' && c != ':' && c != '_' && c != '-') {
      return {};
    }
  }
  const auto* const label = std::ranges::find_if(kSummaryLabels, [&](std::string_view entry) {
    return entry.size() == length && entry[0] == letters[0] &&
           entry == std::string_view(letters.data(), length);
  });
  return label == kSummaryLabels.end() ? std::string_view() : *label;
}

// Returns the unit of the last decimal digit with which `value` was printed; 1 for an integer.
double infer_rounding_unit(double value) {
  double factor = 1.0;
  while (factor < 1e15 &&
         std::abs(value * factor - std::round(value * factor)) > 1e-14 * std::abs(value * factor)) {
    factor *= 10;
  }
  return 1 / factor;
}

// Whether `value` is `statistic` after rounding. `term_count` terms of the statistic were rounded
// too, which adds a random error, limited to a small fraction of `magnitude`.
bool equals_after_rounding(double value, double statistic, double term_count, double magnitude) {
  const double error = std::abs(value - statistic), max_term_error = 2e-3 * magnitude;
  if (error > 0.5 + max_term_error) return false;
  const double half_unit = 0.5 * infer_rounding_unit(value);
  return error <= half_unit + std::min(half_unit * std::sqrt(term_count), max_term_error) +
                      1e-5 * std::abs(value);
}

}  // namespace

// At least half of the numbers must be sums, and some must exceed every value above them.
bool SummaryRowDetector::equals_column_sums(VectorView numbers, bool is_labelled) const {
  std::size_t number_count = 0, match_count = 0, extreme_count = 0;
  const auto row_count = static_cast<double>(row_count_);
  for (std::size_t j = 0; j < numbers.size(); ++j) {
    if (std::isnan(numbers[j])) continue;
    ++number_count;
    const ColumnStatistics& column = columns_[j];
    const double magnitude = std::max(-column.min, column.max);
    if (!equals_after_rounding(numbers[j], column.sum, row_count, row_count * magnitude)) continue;
    ++match_count;
    // Without a label, a factor of 2 is not enough: each term of 1, 1, 2, 4, 8 is such a sum.
    extreme_count += std::abs(numbers[j]) > (is_labelled ? 1 : 2) * magnitude ? 1 : 0;
  }
  // One column of a few rows can match by coincidence.
  const std::size_t min_extreme_count = is_labelled || row_count_ >= 5 ? 1 : 2;
  return row_count_ >= 2 && extreme_count >= min_extreme_count && 2 * match_count >= number_count;
}

// Every number must be a mean. The centre point of a symmetric design is not evidence.
bool SummaryRowDetector::equals_column_means(VectorView numbers) const {
  std::size_t evidence_count = 0;
  for (std::size_t j = 0; j < numbers.size(); ++j) {
    if (std::isnan(numbers[j])) continue;
    const ColumnStatistics& column = columns_[j];
    const double range = column.max - column.min;
    const double mean = column.sum / static_cast<double>(row_count_);
    if (!(std::abs(numbers[j] - mean) <= 0.05 * range + 1e-9 * std::abs(mean)) ||
        !equals_after_rounding(numbers[j], mean, 1, range)) {
      return false;
    }
    const double unit = infer_rounding_unit(numbers[j]);
    evidence_count +=
        unit < 0.01 * range && std::abs(mean - std::midpoint(column.min, column.max)) > unit;
  }
  return row_count_ >= 4 && evidence_count >= 2;
}

void SummaryRowDetector::record_candidate(std::size_t line_number, std::string_view label) {
  if (!candidate_ || row_count_ - candidate_end_ >= kMaxTrailingRowCount) {
    candidate_ = {line_number, std::string(label)};
  }
  candidate_end_ = row_count_ + 1;
}

std::optional<SummaryRow> SummaryRowDetector::add_row(const Record& row, std::size_t line_number) {
  columns_.resize(row.numbers.size());
  std::string_view cell, label;
  // The label is in one of the text cells that precede the first number.
  for (std::size_t j = 0; j < columns_.size() && label.empty() && std::isnan(row.numbers[j]); ++j) {
    cell = row.cells[j];
    label = match_summary_label(cell);
  }
  if (label.empty()) cell = {};

  bool has_extreme_value = false;
  for (std::size_t j = 0; j < columns_.size(); ++j) {
    has_extreme_value |= row.numbers[j] > columns_[j].max || row.numbers[j] < columns_[j].min;
  }
  const bool has_sums = has_extreme_value && equals_column_sums(row.numbers, !label.empty());
  const bool has_means = !has_extreme_value && detects_means_ && equals_column_means(row.numbers);
  if (label.starts_with("subtotal") || (!label.empty() && (has_sums || has_means))) {
    return candidate_ && candidate_end_ == row_count_ ? *candidate_
                                                      : SummaryRow{line_number, std::string(cell)};
  }
  if (has_sums || has_means) record_candidate(line_number, cell);
  if (!label.empty()) {
    // A label that occurs again, or whose opposite is in the first row, is a category.
    const bool is_new = seen_labels_.emplace(label).second;
    if (row_count_ == 0) {
      if (label.starts_with("min") || label.starts_with("max")) {
        seen_labels_.insert({"min", "max", "minimum", "maximum", "mean", "avg", "average"});
      }
    } else if (is_new) {
      record_candidate(line_number, cell);
    } else if (candidate_ && match_summary_label(candidate_->label) == label) {
      candidate_.reset();
    }
  }

  ++row_count_;
  for (std::size_t j = 0; j < columns_.size(); ++j) {
    const double number = row.numbers[j];
    if (std::isnan(number)) continue;
    ColumnStatistics& column = columns_[j];
    column = {column.sum + number, std::min(column.min, number), std::max(column.max, number)};
  }
  return std::nullopt;
}

std::optional<SummaryRow> SummaryRowDetector::find_trailing_summary() const {
  return row_count_ - candidate_end_ < kMaxTrailingRowCount ? candidate_ : std::nullopt;
}

}  // namespace difftree::detail
