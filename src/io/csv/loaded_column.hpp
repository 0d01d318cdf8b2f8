#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/csv/row_reader.hpp"
#include "io/csv/text_cells.hpp"

namespace difftree::detail {

/// What read_table knows about one column. Its type and role are known only at the end of the file,
/// so its errors are deferred: a few invalid cells must not turn numbers into labels.
struct LoadedColumn {
  std::size_t index = 0;  ///< In the file.
  bool is_declared_categorical = false;
  bool reads_booleans = false;      ///< True and false are the numbers 1 and 0.
  std::string first_error;          ///< Of the first cell that is not a number.
  std::string first_present_error;  ///< The same among the cells that are not missing.
  std::string first_label_error;    ///< Of the first cell that is no label either.
  std::size_t text_count = 0;       ///< Cells that neither are nor resemble numbers.
  std::size_t missing_count = 0;
  bool has_text_label = false;  ///< Some cell is neither a number in any format nor missing.
  std::vector<std::size_t> missing_rows;  ///< Ascending. An infinity is not missing.
  TextCells text_cells;
  std::vector<Label> levels;  ///< Not empty once the column is known to be categorical.

  /// Returns the number in the reader's current row, or records the cell and returns 0.
  double read_cell(RowReader& reader) {
    const double number = reader.try_read_number(index);
    if (!std::isnan(number) &&
        !(is_declared_categorical && is_long_digit_string(reader.get_cell(index)))) {
      text_cells.add_number(reader.row_count() - 1, reader.get_cell(index));
      return number;
    }
    if (reads_booleans) {
      if (const auto value = parse_boolean_cell(reader.get_cell(index))) return *value;
    }
    record_cell(reader);
    return 0.0;
  }

  bool is_numeric(std::size_t row_count) const {
    const std::size_t number_count = row_count - text_count - missing_count;
    return number_count > 0 && 4 * number_count >= text_count;
  }

 private:
  void record_cell(const RowReader& reader);
};

/// Whether a text column, whose level `indices` (n,) are given, describes the rows and is not an
/// input: it is constant, mostly empty, nearly unique, dates, or named as comments or identifiers.
bool is_annotation_column(const LoadedColumn& column, std::string_view name, VectorView indices);

/// Whether a column with `values` (n, 1) is a result of the runs: it is missing in each of several
/// failed runs, or it has one value in all other runs and never that one in a failed run.
bool is_run_result(const LoadedColumn& column, MatrixView values,
                   const std::vector<bool>& has_failed);

}  // namespace difftree::detail
