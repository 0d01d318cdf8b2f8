#include "io/csv/loaded_column.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "io/csv/cells.hpp"
#include "io/csv/row_identifiers.hpp"

namespace difftree::detail {

void LoadedColumn::record_cell(const RowReader& reader) {
  const std::string_view cell = reader.get_cell(index);
  const std::size_t row = reader.row_count() - 1;
  const auto keep_first_error = [&](std::string& error) {
    if (error.empty()) error = reader.describe_cell_error(index);
  };
  keep_first_error(first_error);
  const bool is_missing_cell = is_missing(cell);
  if (!is_number(cell)) {
    if (!resembles_number(cell)) ++(is_missing_cell ? missing_count : text_count);
    has_text_label = has_text_label || !is_missing_cell;
  }
  if (is_missing_cell && to_lower_case(cell).find("inf") == std::string::npos) {
    missing_rows.push_back(row);
  } else {
    keep_first_error(first_present_error);
  }
  if (is_missing_cell && is_missing_label(cell)) {
    text_cells.add_missing(row);
    if (first_label_error.empty()) {
      first_label_error = format_string(
          "{}, line {}, column {}: the label is missing; fill it in or remove the row",
          reader.file_name(), reader.line_number(), quote_string(reader.names()[index]));
    }
  } else {
    text_cells.add_label(row, cell);
  }
}

bool is_annotation_column(const LoadedColumn& column, std::string_view name, VectorView indices) {
  // Up to this many levels, one repeated label makes a column an input.
  constexpr std::size_t kSmallLevelCount = 20;
  const std::size_t level_count = column.levels.size(), row_count = indices.size();
  const std::size_t label_count = row_count - column.text_cells.count_missing();
  return level_count <= 1 || 2 * label_count <= row_count || level_count == label_count ||
         level_count > std::max(kSmallLevelCount, 3 * label_count / 4) ||
         column.text_cells.has_only_timestamps() || is_comment_name(name) ||
         is_named_row_identifier(name, MatrixView::one_column(indices));
}

bool is_run_result(const LoadedColumn& column, MatrixView values,
                   const std::vector<bool>& has_failed) {
  // Fewer failed runs may lack an input by accident.
  constexpr std::ptrdiff_t kMinFailedRunCount = 3;
  const std::ptrdiff_t failed_count = std::count(has_failed.begin(), has_failed.end(), true);
  if (failed_count == 0 || failed_count == std::ssize(has_failed)) return false;
  const auto get_cell = [&](std::size_t row) {
    return std::pair(column.text_cells.get_code(row), values(row, 0));
  };
  const auto success_cell =
      get_cell(std::find(has_failed.begin(), has_failed.end(), false) - has_failed.begin());
  bool is_status = true, is_output = failed_count >= kMinFailedRunCount;
  for (std::size_t i = 0; i < has_failed.size(); ++i) {
    is_status = is_status && (get_cell(i) == success_cell) != has_failed[i];
    is_output = is_output && (!has_failed[i] || column.text_cells.is_missing(i));
  }
  return is_status || is_output;
}

}  // namespace difftree::detail
