#include "simulation/run_file.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/labels.hpp"
#include "io/csv/cells.hpp"
#include "io/csv/records.hpp"
#include "io/csv/row_identifiers.hpp"
#include "io/csv/table_layout.hpp"
#include "io/encoding.hpp"
#include "io/files.hpp"

namespace difftree {
namespace detail {
namespace {

// Undoes the apostrophe that append_csv_text puts before text that resembles a formula.
std::string decode_run_cell(std::string text) {
  if (text.starts_with('\'') && text.find_first_of("=+-@", 1) == 1) text.erase(0, 1);
  return text;
}

// Empty if the cell is not a number.
std::optional<double> parse_run_number(const RunFile& file, const RunFile::Row& row,
                                       std::size_t column) {
  const std::string& cell = row.cells[column];
  if (file.decimal_mark != 0) return parse_number(cell, file.decimal_mark);
  const std::optional<double> point = parse_number(cell, '.'), comma = parse_number(cell, ',');
  require(!point || !comma || *point == *comma,
          "{}, line {}: {} in column {} is ambiguous; state the decimal mark with --decimal",
          file.description, row.line_number, quote_string(cell), quote_string(file.names[column]));
  return point ? point : comma;
}

[[noreturn]] void throw_run_cell_error(const RunFile& file, const RunFile::Row& row,
                                       std::size_t column, std::string_view expected) {
  throw_invalid_input("{}, line {}: {} in column {} is not {}", file.description, row.line_number,
                      quote_string(row.cells[column]), quote_string(file.names[column]), expected);
}

double parse_input_cell(const RunFile& file, const RunFile::Row& row, std::size_t column,
                        const CategoricalInput* categorical) {
  if (categorical == nullptr) {
    const std::optional<double> value = parse_run_number(file, row, column);
    if (!value) throw_run_cell_error(file, row, column, "a number");
    return *value;
  }
  std::string label = row.cells[column];
  std::optional<std::size_t> level = try_find_level(*categorical, label);
  if (!level && file.decimal_mark == ',') {
    std::ranges::replace(label, ',', '.');
    level = try_find_level(*categorical, label);
  }
  if (!level) throw_run_cell_error(file, row, column, "one of that input's levels");
  return static_cast<double>(*level);
}

// Empty if it is a column of text. Words without digits, such as "failed", are missing values.
std::optional<Vector> parse_output_column(const RunFile& file,
                                          const std::vector<const RunFile::Row*>& rows,
                                          std::size_t column) {
  Vector values;
  std::size_t number_count = 0, text_count = 0;
  std::vector<const RunFile::Row*> malformed;
  for (const RunFile::Row* row : rows) {
    const std::optional<double> value = parse_run_number(file, *row, column);
    values.push_back(value.value_or(std::numeric_limits<double>::quiet_NaN()));
    if (value) {
      ++number_count;
    } else if (!is_missing(row->cells[column])) {
      ++text_count;
      if (std::ranges::any_of(row->cells[column], is_digit)) malformed.push_back(row);
    }
  }
  if (malformed.size() > number_count || (number_count == 0 && text_count > 0)) return std::nullopt;
  if (!malformed.empty()) throw_run_cell_error(file, *malformed[0], column, "a number");
  return values;
}

}  // namespace

RunFile parse_run_file(std::string_view text, const InputSchema& inputs, std::string description) {
  RunFile file{.description = std::move(description), .names = inputs.names};
  if (text.starts_with("\xEF\xBB\xBF")) {
    file.preamble = text.substr(0, 3);
    text.remove_prefix(3);
  }
  if (trim_whitespace(text).empty()) return file;
  // The header's names must be spelled as they are written, for the layout to match them.
  std::vector<std::string> required = inputs.names;
  for (const std::string& name : inputs.names) {
    if (name.find_first_of("=+-@") == 0) required.push_back('\'' + name);
  }
  TableLayout layout = infer_layout(text, true, required);
  file.separator = layout.separator;
  file.decimal_mark =
      layout.decimal_mark == 0 && layout.separator == ',' ? '.' : layout.decimal_mark;
  file.names = std::move(layout.names);
  for (std::string& name : file.names) name = decode_run_cell(std::move(name));
  const RecordFormat format{file.separator};
  Record record;
  for (std::size_t index = 0, line_number = 1; !text.empty();
       ++index, line_number += record.line_count) {
    const std::size_t length = parse_record(text, format, true, record);
    const std::string_view line = text.substr(0, length);
    const bool is_unterminated =
        length == 0 ? count_line_breaks(text) == 0 : !line.ends_with('\n') && !line.ends_with('\r');
    const bool is_run = index > layout.header_index && !record.is_blank() &&
                        (!record.starts_with_hash || layout.has_hash_labels);
    // An interrupted write leaves a short last line. One that is typed may omit the reason.
    if (is_run && is_unterminated && (length == 0 || record.cells.size() + 1 < file.names.size()) &&
        file.names.back() == kFailureReasonColumn) {
      require(length == 0 || record.cells.size() <= inputs.names.size(),
              "{}, line {}: there are {} of {} cells and no line break, as after an interrupted "
              "write; delete the line, or end it with a line break to keep it",
              file.description, line_number, record.cells.size(), file.names.size());
      break;
    }
    require(length > 0, "{}, line {}: a quote is opened and never closed", file.description,
            line_number);
    text.remove_prefix(length);
    if (index < layout.header_index) file.preamble += line;
    if (index <= layout.header_index) continue;
    RunFile::Row& row = file.rows.emplace_back(RunFile::Row{.line_number = line_number});
    if (!is_run) {
      row.text = std::string(line) + (is_unterminated ? "\n" : "");
      continue;
    }
    for (const std::string_view cell : record.cells)
      row.cells.push_back(decode_run_cell(unescape_cell(cell)));
    while (row.cells.size() > file.names.size() && row.cells.back().empty()) row.cells.pop_back();
    require(row.cells.size() <= file.names.size(),
            "{}, line {}: there are {} cells, but the header has {}", file.description, line_number,
            row.cells.size(), file.names.size());
    row.cells.resize(file.names.size());
  }
  return file;
}

RunTable extract_runs(const RunFile& file, const InputSchema& inputs) {
  std::vector<const RunFile::Row*> rows;
  for (const RunFile::Row& row : file.rows) {
    if (!row.cells.empty()) rows.push_back(&row);
  }
  RunTable runs{.X = Matrix(rows.size(), inputs.names.size())};
  std::vector<bool> is_input(file.names.size());
  for (std::size_t j = 0; j < inputs.names.size(); ++j) {
    const std::optional<std::size_t> column = find_name(file.names, inputs.names[j]);
    require(column.has_value(), "{} has no column for the input {}; it has {}", file.description,
            quote_string(inputs.names[j]), quote_list(file.names));
    is_input[*column] = true;
    for (std::size_t i = 0; i < rows.size(); ++i)
      runs.X(i, j) = parse_input_cell(file, *rows[i], *column, find_categorical(inputs, j));
  }
  runs.failure_reasons.resize(rows.size());
  // Every numeric column of a file that optimize_simulator wrote is an output.
  const bool is_run_log = std::ranges::count(file.names, kFailureReasonColumn) > 0;
  Matrix columns(0, rows.size());
  for (std::size_t column = 0; column < file.names.size(); ++column) {
    const std::string& name = file.names[column];
    if (is_input[column] || name.empty()) continue;
    if (name == kFailureReasonColumn) {
      for (std::size_t i = 0; i < rows.size(); ++i)
        runs.failure_reasons[i] = rows[i]->cells[column];
    } else if (const std::optional<Vector> values = parse_output_column(file, rows, column)) {
      if (!is_run_log && !rows.empty() &&
          is_named_row_identifier(name, MatrixView::one_column(*values)))
        continue;
      runs.output_names.push_back(name);
      columns.append_row(*values);
    }
  }
  runs.y = MatrixView(columns).transposed().copy();
  return runs;
}

std::string format_number_cell(const RunFile& file, double value) {
  std::string cell;
  if (std::isfinite(value)) append_number(cell, value);
  if (file.decimal_mark == ',') std::ranges::replace(cell, '.', ',');
  return cell;
}

std::string format_input_cell(const RunFile& file, const InputSchema& inputs, std::size_t index,
                              double value) {
  return find_categorical(inputs, index) != nullptr ? format_input_value(inputs, index, value)
                                                    : format_number_cell(file, value);
}

std::string format_run_line(const RunFile& file, const std::vector<std::string>& cells) {
  std::string line;
  for (std::size_t column = 0; column < cells.size(); ++column) {
    const std::string& cell = cells[column];
    std::string text;
    if (is_number(cell)) {
      text = cell;
    } else {
      append_csv_text(text, cell);
    }
    const bool needs_quotes = text.find(file.separator) != std::string::npos ||
                              text.starts_with('#') || (text.empty() && file.separator == ' ');
    if (column > 0) line += file.separator;
    line += needs_quotes && !text.starts_with('"') ? '"' + text + '"' : text;
  }
  return line + '\n';
}

std::string format_run_file(const RunFile& file) {
  std::string text = file.preamble + format_run_line(file, file.names);
  for (const RunFile::Row& row : file.rows)
    text += row.cells.empty() ? row.text : format_run_line(file, row.cells);
  return text;
}

}  // namespace detail

RunTable read_runs(const std::filesystem::path& path, const std::vector<SimulatorInput>& inputs,
                   DecimalMark decimal_mark, const std::string& encoding) {
  const InputSchema schema = make_input_schema(inputs);
  const std::string description = path == "-" ? "standard input" : quote_string(path.string());
  std::string text = detail::read_file(path, detail::kMaxRunFileBytes);
  if (!encoding.empty()) {
    std::string converted;
    detail::Utf8Converter converter(encoding);
    detail::require(
        converter.convert_bytes(text, converted) && converter.convert_bytes({}, converted),
        "{}: the bytes are not valid in the given --encoding", description);
    text = std::move(converted);
  }
  detail::RunFile file = detail::parse_run_file(text, schema, description);
  if (decimal_mark != DecimalMark::automatic)
    file.decimal_mark = decimal_mark == DecimalMark::point ? '.' : ',';
  return detail::extract_runs(file, schema);
}

std::string format_runs_csv(const std::vector<SimulatorInput>& inputs, const Matrix& X) {
  const InputSchema schema = make_input_schema(inputs);
  detail::require(X.rows() == 0 || X.cols() == inputs.size(), "X must have {} columns, got {}",
                  inputs.size(), X.cols());
  detail::RunFile file{.names = schema.names};
  for (std::size_t i = 0; i < X.rows(); ++i) {
    std::vector<std::string>& cells = file.rows.emplace_back().cells;
    for (std::size_t j = 0; j < X.cols(); ++j)
      cells.push_back(detail::format_input_cell(file, schema, j, X(i, j)));
  }
  return detail::format_run_file(file);
}

}  // namespace difftree
