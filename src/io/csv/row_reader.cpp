#include "io/csv/row_reader.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/names.hpp"
#include "base/text.hpp"
#include "io/csv/cells.hpp"
#include "io/encoding.hpp"

namespace difftree::detail {

RowReader::RowReader(const std::filesystem::path& path, std::span<const std::string> required_names,
                     const RowReaderOptions& options)
    : stream_(path, options.encoding),
      has_explicit_decimal_mark_(options.decimal_mark != DecimalMark::automatic),
      summary_detector_(options.reads_outputs) {
  const std::string_view sample = stream_.peek_lines(kSampleLineCount);
  require(!trim_whitespace(sample).empty(), "{} is empty", file_name());
  require(sample.find('\0') == std::string_view::npos,
          "{} contains NUL bytes, so it is not UTF-8 text; give its encoding, such as --encoding "
          "utf-16, or if it is a workbook, save it as CSV",
          file_name());
  layout_ = infer_layout(sample, stream_.is_at_end(), required_names);
  format_ = {layout_.separator, layout_.decimal_mark};
  if (has_explicit_decimal_mark_) {
    format_.decimal_mark = options.decimal_mark == DecimalMark::point ? '.' : ',';
  }
  for (std::size_t r = 0; r <= layout_.header_index; ++r) {
    stream_.read_record(format_, row_);
    has_title_ = has_title_ || (r < layout_.header_index && !row_.is_blank());
  }
  header_line_number_ = line_number();
  format_.converted_columns.resize(names().size());
  for (std::size_t j = 0; j < names().size(); ++j) {
    if (layout_.columns[j].number_count > 0) min_row_width_ = j + 1;
  }
}

std::size_t RowReader::find_column(std::string_view name) const {
  if (const auto column = find_name(names(), name)) return *column;
  // LightGBM replaces the spaces in a name by underscores.
  std::vector<std::string> underscored_names = names();
  for (std::string& other : underscored_names) std::ranges::replace(other, ' ', '_');
  if (const auto column = find_name(underscored_names, name)) return *column;
  for (const std::string& other : names()) require_utf8("the column name", other);
  require(!std::ranges::all_of(names(), is_number),
          "{} has no header: its first line must name the columns, {} among them", file_name(),
          quote_string(name));
  throw_invalid_input("{} has no column {}; the header on line {} has {}", file_name(),
                      quote_string(name), header_line_number_, quote_list(names()));
}

std::vector<std::size_t> RowReader::find_columns(std::span<const std::string> names) const {
  std::vector<std::size_t> columns;
  for (const std::string& name : names) {
    const std::size_t column = find_column(name);
    if (const auto duplicate = std::ranges::find(columns, column); duplicate != columns.end()) {
      throw_invalid_input("{}: {} and {} name the same column", file_name(),
                          quote_string(names[duplicate - columns.begin()]), quote_string(name));
    }
    columns.push_back(column);
  }
  return columns;
}

void RowReader::require_utf8(std::string_view description, std::string_view text) const {
  require(is_valid_utf8(text),
          "{}: {} {} is not UTF-8 text; give the file's encoding, such as --encoding windows-1252",
          file_name(), description, quote_string(text));
}

// If no row is as wide as the header, any name may be the one that has no column.
void RowReader::check_header_width() const {
  std::size_t width = names().size();
  while (width > 0 && names()[width - 1].empty()) --width;
  require(layout_.max_row_width == 0 || layout_.max_row_width >= width,
          "{}: the header on line {} has {} cells ({}), but the rows have only {}{}", file_name(),
          header_line_number_, width, quote_list(names()), layout_.max_row_width,
          format_.separator == ' ' ? "; quote a name that contains a space" : "");
}

bool RowReader::read_row() {
  // The row's numbers are complete only now that the caller has read its cells.
  if (has_row_) reject_summary_row(summary_detector_.add_row(row_, line_number()));
  if (row_count_ == 0) check_header_width();
  std::size_t blank_line_number = 0;
  while ((has_row_ = stream_.read_record(format_, row_))) {
    if (row_.is_blank()) {
      if (blank_line_number == 0) blank_line_number = line_number();
      continue;
    }
    if (get_cell(0) == "```") continue;  // The end of a Markdown code block.
    if (row_.starts_with_hash && is_comment()) {
      if (comment_count_++ == 0) first_comment_line_number_ = line_number();
      continue;
    }
    // In a table of one column, a blank line is a missing value.
    if (blank_line_number > 0 && names().size() == 1) {
      throw_invalid_input(
          "{}, line {}, column {}: the value is missing; fill it in or remove the row", file_name(),
          blank_line_number, quote_string(names().front()));
    }
    if (row_count_ == 0 && unit_line_number_ == 0 && is_unit_row()) {
      unit_line_number_ = line_number();
      continue;
    }
    if (row_.cells.size() != names().size()) normalize_row_width();
    ++row_count_;
    return true;
  }
  require(row_count_ > 0, "{} has no data rows below the header on line {}", file_name(),
          header_line_number_);
  reject_summary_row(summary_detector_.find_trailing_summary());
  return false;
}

// A line that starts with '#' may also be a row whose first cell is "#N/A" or a label such as "#3".
bool RowReader::is_comment() const {
  const std::string_view first_cell = get_cell(0);
  if (is_missing(first_cell)) return false;
  bool has_values = row_.cells.size() >= min_row_width_ && min_row_width_ > 1;
  for (std::size_t j = 1; has_values && j < min_row_width_; ++j) {
    const std::string_view cell = get_cell(j);
    has_values = layout_.columns[j].number_count == 0 || is_number(cell) || is_missing(cell);
  }
  if (!has_values) return true;
  if (layout_.has_hash_labels) return false;
  require(layout_.columns[0].number_count > 0 || first_cell == "#" || first_cell.starts_with("# "),
          "{}, line {}: {} may start a comment or be a label; put a space after the '#' of a "
          "comment, or quote the label",
          file_name(), line_number(), quote_string(first_cell));
  return true;
}

// A row needs a unit in some numeric column, or only dashes (dimensionless) and no label. Any other
// row without numbers is a data row whose values are missing.
bool RowReader::is_unit_row() const {
  const auto is_dash = [](std::string_view cell) { return cell.empty() || cell == "-"; };
  if (row_.cells.size() > 1 && std::ranges::all_of(row_.cells, is_dash)) return true;
  if (!std::ranges::all_of(row_.cells, resembles_unit)) return false;
  for (std::size_t j = 0; j < std::min(min_row_width_, row_.cells.size()); ++j) {
    if (layout_.columns[j].number_count > 0 && !is_missing(get_cell(j))) return true;
  }
  return false;
}

void RowReader::normalize_row_width() {
  auto& cells = row_.cells;
  const std::size_t width = names().size();
  while (cells.size() > width && cells.back().empty()) cells.pop_back();
  if (cells.size() > width || cells.size() < min_row_width_) {
    throw_invalid_input(
        "{}, line {}: the row starting {} has {} cell(s), but the header on line {} has {}{}",
        file_name(), line_number(), quote_string(cells.front()), cells.size(), header_line_number_,
        width,
        format_.separator == ',' && cells.size() > width ? "; quote a cell that contains a comma"
                                                         : "");
  }
  cells.resize(width);
}

void RowReader::reject_summary_row(const std::optional<SummaryRow>& summary) const {
  if (!summary) return;
  require(!summary->label.empty(),
          "{}, line {}: the values equal the sums or means of the rows above; remove that row, or "
          "if it is data, move it to the top",
          file_name(), summary->line_number);
  throw_invalid_input(
      "{}, line {}: {} marks a summary of the rows above, not data; remove that row", file_name(),
      summary->line_number, quote_string(summary->label));
}

// Whether the only mark in the cell could be a decimal mark or a thousands separator.
bool RowReader::is_ambiguous_number(std::size_t column) const {
  const std::string_view cell = get_cell(column);
  const auto* const mark = std::ranges::find_if(cell, [](char c) { return c == '.' || c == ','; });
  if (has_explicit_decimal_mark_ || mark == cell.end() || *mark == format_.decimal_mark ||
      !is_number(cell) || infer_decimal_mark(cell) != 0) {
    return false;
  }
  if (*mark == ',' || format_.decimal_mark == ',') return true;
  // 1.234 has a decimal point, unless semicolons or a value such as 950 in the same column suggest
  // a locale that groups with points. Such locales do not separate cells with commas.
  const bool is_comma_separated = format_.separator == ',' && names().size() > 1;
  return format_.separator == ';' ||
         (!is_comma_separated && layout_.columns[column].has_three_digit_integer);
}

double RowReader::convert_cell(std::size_t column) {
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  const std::string_view cell = get_cell(column);
  const bool has_percentages = layout_.columns[column].has_percentages();
  // The row parser converts this column from the next row on.
  format_.converted_columns[column] = has_percentages ? 0 : 1;
  double value = 0.0;
  if (!has_percentages && !cell.empty() &&
      parse_number_prefix(cell, format_.decimal_mark, value) == cell.size()) {
    return value;
  }
  if (cell.empty() || is_ambiguous_number(column)) return kNaN;
  if (format_.decimal_mark == 0 && cell.find_first_of(".,") != std::string_view::npos &&
      is_number(cell)) {
    format_.decimal_mark = infer_decimal_mark(cell) == ',' ? ',' : '.';
  }
  value = parse_number(cell, format_.decimal_mark == ',' ? ',' : '.').value_or(kNaN);
  return value == 0 || cell.ends_with('%') == has_percentages ? value : kNaN;
}

std::string RowReader::describe_cell_error(std::size_t column) const {
  const std::string_view cell = get_cell(column);
  const bool has_percentages = layout_.columns[column].has_percentages();
  std::string_view reason = "is not a number";
  if (is_missing(cell)) {
    reason = "is not a finite number; fill it in or remove the row";
  } else if (is_ambiguous_number(column)) {
    reason =
        "may have a decimal mark or a thousands separator; say which mark is decimal with "
        "--decimal point or --decimal comma";
  } else if (is_number(cell) && cell.ends_with('%') != has_percentages) {
    reason = has_percentages ? "has no percent sign, unlike the other values in the column"
                             : "has a percent sign, unlike the other values in the column";
  } else if (is_number(cell)) {
    reason = format_.decimal_mark == '.' ? "does not use the table's decimal point"
                                         : "does not use the table's decimal comma";
  } else if (!is_valid_utf8(cell)) {
    reason = "is not UTF-8 text; give the file's encoding, such as --encoding windows-1252";
  } else if (resembles_number(cell)) {
    reason = "is not a plain number within double precision";
  }
  return format_string("{}, line {}, column {}: {}", file_name(), line_number(),
                       quote_string(names()[column]),
                       cell.empty() ? "the value is missing; fill it in or remove the row"
                                    : format_string("{} {}", quote_string(cell), reason));
}

std::vector<std::string> RowReader::get_notes() const {
  std::vector<std::string> notes;
  if (has_title_) {
    notes.push_back(
        format_string("skipped the text above the header on line {}", header_line_number_));
  }
  if (unit_line_number_ > 0) {
    notes.push_back(format_string("skipped line {} as a row of units", unit_line_number_));
  }
  if (comment_count_ > 0) {
    notes.push_back(format_string("skipped {} comment line(s), the first on line {}",
                                  comment_count_, first_comment_line_number_));
  }
  return notes;
}

}  // namespace difftree::detail
