#include "io/csv/records.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "base/text.hpp"
#include "difftree/limits.hpp"
#include "difftree/table.hpp"
#include "io/csv/cells.hpp"

namespace difftree::detail {
namespace {

bool is_line_break(char c) { return c == '\n' || c == '\r'; }

// The first separator or line break at or after `i`, testing eight bytes at a time.
std::size_t find_cell_end(std::string_view text, std::size_t i, char separator) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  for (; i + 8 <= text.size(); i += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, text.data() + i, 8);
    const auto match_bytes = [word](char c) {
      const std::uint64_t difference = word ^ (kOnes * static_cast<unsigned char>(c));
      return (difference - kOnes) & ~difference & (kOnes << 7);
    };
    const auto matches = match_bytes(separator) | match_bytes('\n') | match_bytes('\r');
    if (matches != 0) return i + static_cast<std::size_t>(std::countr_zero(matches)) / 8;
  }
  while (i < text.size() && text[i] != separator && !is_line_break(text[i])) ++i;
  return i;
}

// The quote that closes the one at `open`, or npos.
std::size_t find_closing_quote(std::string_view text, std::size_t open) {
  std::size_t quote = text.find('"', open + 1);
  while (quote < text.size() - 1 && text[quote + 1] == '"') quote = text.find('"', quote + 2);
  return quote;
}

// Parses the cell at `start` and adds the line breaks within it to `record`. Returns the index of
// the separator or line break after it, the size of `text`, or npos for an unterminated quote.
std::size_t parse_cell(std::string_view text, std::size_t start, char separator, Record& record) {
  std::size_t closing_quote = start;
  if (start < text.size() && text[start] == '"') {
    if (record.starts_with_hash) {
      // An unbalanced quote in a comment must not consume the following lines.
      closing_quote = find_closing_quote(text.substr(0, find_cell_end(text, start, '\n')), start);
      if (closing_quote == std::string_view::npos) closing_quote = start;
    } else {
      closing_quote = find_closing_quote(text, start);
      if (closing_quote == std::string_view::npos) return closing_quote;
      record.line_count += count_line_breaks(text.substr(start, closing_quote - start));
    }
  }
  const std::size_t end = find_cell_end(text, closing_quote, separator);
  std::string_view cell = trim_whitespace(text.substr(start, end - start));
  if (closing_quote > start && start + cell.size() == closing_quote + 1) {
    cell = trim_whitespace(cell.substr(1, cell.size() - 2));
  }
  if (separator != ' ' || end > start) record.cells.push_back(cell);
  return end;
}

// Returns the index after the line break at `index`, or 0 if a line feed may still follow.
std::size_t skip_line_break(std::string_view text, std::size_t index, bool at_end) {
  if (text[index] != '\r') return index + 1;
  if (index + 1 == text.size()) return at_end ? index + 1 : 0;
  return text[index + 1] == '\n' ? index + 2 : index + 1;
}

}  // namespace

bool Record::is_blank() const { return std::ranges::all_of(cells, &std::string_view::empty); }

std::size_t parse_record(std::string_view text, const RecordFormat& format, bool at_end,
                         Record& record) {
  const char separator = format.separator;
  // Where the comma also separates cells, it is a decimal mark only inside quotes.
  const char decimal_mark = format.decimal_mark == separator ? '\0' : format.decimal_mark;
  const std::size_t column_count = format.converted_columns.size();
  record.cells.clear();
  record.numbers.assign(column_count, std::numeric_limits<double>::quiet_NaN());
  record.line_count = 1;
  record.starts_with_hash = text.starts_with('#');
  for (std::size_t start = 0;;) {
    while (start < text.size() && text[start] == ' ') ++start;
    const std::size_t column = record.cells.size();
    std::size_t end = start;
    double value = 0.0;
    if (column < column_count && format.converted_columns[column] != 0) {
      end += parse_number_prefix(text.substr(start), decimal_mark, value);
    }
    if (end > start && end < text.size() && (text[end] == separator || is_line_break(text[end]))) {
      record.numbers[column] = value;
      record.cells.emplace_back(text.data() + start, end - start);
    } else {
      end = parse_cell(text, start, separator, record);
      if (end == std::string_view::npos) return 0;
      if (end == text.size()) return at_end ? end : 0;
    }
    if (text[end] != separator || record.cells.size() > limits::kTableColumns) {
      return skip_line_break(text, end, at_end);
    }
    start = end + 1;
  }
}

std::size_t count_line_breaks(std::string_view text) {
  return static_cast<std::size_t>(
      std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r')));
}

std::string unescape_cell(std::string_view cell) {
  std::string text;
  for (std::size_t i = 0; i < cell.size(); ++i) {
    text += cell[i];
    if (cell.substr(i).starts_with("\"\"")) ++i;
  }
  return text;
}

}  // namespace difftree::detail

namespace difftree {

std::vector<std::string> parse_csv_row(std::string_view row) {
  detail::Record record;
  detail::require(detail::parse_record(row, {}, true, record) == row.size(),
                  "{} is not a valid comma-separated list", quote_string(row));
  std::vector<std::string> cells;
  for (const std::string_view cell : record.cells) cells.push_back(detail::unescape_cell(cell));
  return cells;
}

void append_csv_text(std::string& output, std::string_view text) {
  const bool is_formula = text.find_first_of("=+-@\t\r") == 0 &&
                          text.find_first_not_of("0123456789.", 1) != std::string_view::npos;
  const bool needs_quotes = text.find_first_of(",;\"\t\r\n") != std::string_view::npos;
  if (needs_quotes) output += '"';
  if (is_formula) output += '\'';
  for (const char c : text) output.append(c == '"' ? 2 : 1, c);
  if (needs_quotes) output += '"';
}

}  // namespace difftree
