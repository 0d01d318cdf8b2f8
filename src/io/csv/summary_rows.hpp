#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/vectors.hpp"
#include "io/csv/records.hpp"

namespace difftree::detail {

struct SummaryRow {
  std::size_t line_number = 0;
  std::string label;  ///< Empty if the row was detected by its values alone.
};

/// Detects rows of statistics (totals, means, extremes) by their label or by their values.
class SummaryRowDetector {
 public:
  /// `detects_means` reports an unlabelled last row that equals the column means. Enable it only if
  /// outputs are read, because the mean of the inputs is a valid point at which to predict.
  explicit SummaryRowDetector(bool detects_means) : detects_means_(detects_means) {}

  /// Processes the next data row. Returns it if it is a summary regardless of the rows that follow.
  std::optional<SummaryRow> add_row(const Record& row, std::size_t line_number);
  /// Returns the first row of a block of summary rows at the end of the table, if there is one.
  std::optional<SummaryRow> find_trailing_summary() const;

 private:
  struct ColumnStatistics {
    double sum = 0.0;
    double min = kInfinity;
    double max = -kInfinity;
  };
  bool equals_column_sums(VectorView numbers, bool is_labelled) const;
  bool equals_column_means(VectorView numbers) const;
  void record_candidate(std::size_t line_number, std::string_view label);

  bool detects_means_;
  std::vector<ColumnStatistics> columns_;
  std::size_t row_count_ = 0;
  std::set<std::string> seen_labels_;    // In lower case.
  std::optional<SummaryRow> candidate_;  // The first row of the latest block of summary rows.
  std::size_t candidate_end_ = 0;        // The row count at the last row of that block.
};

}  // namespace difftree::detail
