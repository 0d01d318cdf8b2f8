#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/errors.hpp"
#include "difftree/table.hpp"
#include "io/csv/record_stream.hpp"
#include "io/csv/summary_rows.hpp"
#include "io/csv/table_layout.hpp"

namespace difftree::detail {

struct RowReaderOptions {
  DecimalMark decimal_mark = DecimalMark::automatic;
  std::string encoding;       ///< Empty means UTF-8.
  bool reads_outputs = true;  ///< See SummaryRowDetector.
};

/// Iterates over the data rows of a table, skipping titles, a row of units, comments and empty
/// rows. Errors name the file, the line and the column.
class RowReader {
 public:
  /// `required_names` locate the header.
  RowReader(const std::filesystem::path& path, std::span<const std::string> required_names,
            const RowReaderOptions& options);

  /// The header's cells. Some may be empty.
  const std::vector<std::string>& names() const { return layout_.names; }
  /// Returns the index of a column, ignoring letter case. Throws if there is none.
  std::size_t find_column(std::string_view name) const;
  /// The same for several names, which must refer to distinct columns.
  std::vector<std::size_t> find_columns(std::span<const std::string> names) const;
  /// Throws InvalidInput, naming --encoding, unless `text` from the file is valid UTF-8.
  void require_utf8(std::string_view description, std::string_view text) const;

  /// Advances to the next data row, or returns false at the end. A table without rows is an error.
  bool read_row();
  std::size_t line_number() const { return stream_.line_number(); }
  std::size_t row_count() const { return row_count_; }

  std::string_view get_cell(std::size_t column) const { return row_.cells[column]; }
  /// Returns the cell's number, or NaN if it has none; describe_cell_error then gives the reason.
  double try_read_number(std::size_t column) {
    if (std::isnan(row_.numbers[column])) row_.numbers[column] = convert_cell(column);
    return row_.numbers[column];
  }
  /// Returns the cell's number, or throws InvalidInput.
  double read_number(std::size_t column) {
    const double number = try_read_number(column);
    if (std::isnan(number)) throw InvalidInput(describe_cell_error(column));
    return number;
  }
  std::string describe_cell_error(std::size_t column) const;

  /// Messages on the lines skipped so far.
  std::vector<std::string> get_notes() const;
  const std::string& file_name() const { return stream_.file_name(); }

 private:
  void check_header_width() const;
  double convert_cell(std::size_t column);
  bool is_ambiguous_number(std::size_t column) const;
  bool is_comment() const;
  bool is_unit_row() const;
  void normalize_row_width();
  void reject_summary_row(const std::optional<SummaryRow>& summary) const;

  RecordStream stream_;
  TableLayout layout_;
  RecordFormat format_;
  bool has_explicit_decimal_mark_;
  std::size_t header_line_number_ = 0;
  std::size_t min_row_width_ = 0;  // Rows may omit the columns after the last numeric one.
  Record row_;
  bool has_row_ = false;
  std::size_t row_count_ = 0;
  SummaryRowDetector summary_detector_;
  bool has_title_ = false;
  std::size_t unit_line_number_ = 0;
  std::size_t comment_count_ = 0;
  std::size_t first_comment_line_number_ = 0;
};

}  // namespace difftree::detail
