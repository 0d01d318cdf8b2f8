#include "io/csv/table_layout.hpp"

#include <algorithm>
#include <compare>
#include <unordered_set>
#include <utility>

#include "base/text.hpp"
#include "io/csv/cells.hpp"
#include "io/csv/records.hpp"

namespace difftree::detail {
namespace {

using NameSet = std::unordered_set<std::string>;  // In lower case.

std::vector<Record> parse_sample(std::string_view sample, char separator, bool is_complete) {
  std::vector<Record> records;
  Record record;
  while (records.size() < kSampleLineCount) {
    const std::size_t length = parse_record(sample, {separator}, is_complete, record);
    if (length == 0) break;
    records.push_back(record);
    sample.remove_prefix(length);
  }
  return records;
}

bool contains_number(const Record& record) { return std::ranges::any_of(record.cells, is_number); }

// Returns the median cell count of the records that contain a number and are not comments.
std::size_t compute_typical_width(std::span<const Record> records) {
  std::vector<std::size_t> widths;
  for (const Record& record : records) {
    if (!record.starts_with_hash && contains_number(record)) widths.push_back(record.cells.size());
  }
  std::ranges::sort(widths);
  return widths.empty() ? 0 : widths[widths.size() / 2];
}

// Returns the cells of a header without the comment marker that numpy.savetxt and gnuplot write.
// A '#' that is a whole cell names a column of row numbers if the rows have a cell for it.
std::vector<std::string> extract_names(const Record& header, std::size_t row_width,
                                       const NameSet& required_names) {
  std::vector<std::string> names;
  for (const std::string_view cell : header.cells) names.push_back(unescape_cell(cell));
  if (!header.starts_with_hash || required_names.contains(to_lower_case(names[0]))) return names;
  const std::size_t marker_length = names[0].find_first_not_of("# ");
  if (marker_length == std::string::npos) {
    if (names.size() != row_width && names.size() > 1) names.erase(names.begin());
  } else if (!names[0].starts_with("# of ")) {
    names[0].erase(0, marker_length);
    if (names[0].size() > 2 && names[0].front() == '"' && names[0].back() == '"') {
      names[0] = names[0].substr(1, names[0].size() - 2);
    }
  }
  return names;
}

// Compared lexicographically. The last fields select a header to quote if no name matches.
struct HeaderScore {
  std::size_t match_count = 0;
  bool has_row_width = false;
  bool is_not_comment = false;
  std::size_t word_count = 0;
  auto operator<=>(const HeaderScore&) const = default;
};

HeaderScore score_header(const Record& record, std::size_t row_width,
                         const NameSet& required_names) {
  const std::vector<std::string> names = extract_names(record, row_width, required_names);
  NameSet matches;
  std::size_t word_count = 0;
  for (const std::string& name : names) {
    if (std::string key = to_lower_case(name); required_names.contains(key)) {
      matches.insert(std::move(key));
    }
    word_count += name.empty() || is_number(name) ? 0 : 1;
  }
  const bool is_match = !matches.empty();
  return {matches.size(), is_match && names.size() == row_width,
          is_match && !record.starts_with_hash, word_count};
}

// Fills the fields of `layout` that describe the rows below the header.
void profile_rows(std::span<const Record> rows, TableLayout& layout) {
  layout.columns.resize(layout.names.size());
  std::size_t point_count = 0, comma_count = 0, row_count = 0, hash_count = 0;
  for (const Record& row : rows) {
    if (row.cells.size() < std::min<std::size_t>(2, layout.names.size()) || !contains_number(row)) {
      continue;
    }
    ++row_count;
    hash_count += row.starts_with_hash ? 1 : 0;
  }
  layout.has_hash_labels = hash_count == row_count && row_count > 0;
  for (const Record& row : rows) {
    if ((row.starts_with_hash && !layout.has_hash_labels) || !contains_number(row)) continue;
    layout.max_row_width = std::max(layout.max_row_width, row.cells.size());
    const auto cells = std::span(row.cells).first(std::min(row.cells.size(), layout.names.size()));
    const auto surplus = std::span(row.cells).subspan(cells.size());
    if (!std::ranges::all_of(surplus, &std::string_view::empty)) continue;
    for (std::size_t j = 0; j < cells.size(); ++j) {
      if (!is_number(cells[j])) continue;
      ColumnProfile& column = layout.columns[j];
      ++column.number_count;
      column.percentage_count += cells[j].ends_with('%') ? 1 : 0;
      column.has_three_digit_integer |=
          cells[j].size() == 3 &&
          cells[j].find_first_not_of("0123456789") == std::string_view::npos;
      const char mark = infer_decimal_mark(cells[j]);
      point_count += mark == '.' ? 1 : 0;
      comma_count += mark == ',' ? 1 : 0;
    }
  }
  if (point_count + comma_count > 0) layout.decimal_mark = comma_count > point_count ? ',' : '.';
}

struct LayoutCandidate {
  TableLayout layout;
  std::size_t match_count = 0;   // Required names in the header.
  std::size_t number_count = 0;  // Numbers below the header.
};

LayoutCandidate evaluate_separator(std::span<const Record> records, char separator,
                                   const NameSet& required_names) {
  const std::size_t row_width = compute_typical_width(records);
  TableLayout layout{separator};
  HeaderScore best_score;
  for (std::size_t r = 0; r < records.size(); ++r) {
    const HeaderScore score = score_header(records[r], row_width, required_names);
    if (score > best_score) {
      best_score = score;
      layout.header_index = r;
    }
    // Every name was found, and the numeric rows have begun.
    if (best_score.match_count == required_names.size() && score == HeaderScore{} &&
        !records[r].is_blank()) {
      break;
    }
  }
  const Record& header = records[layout.header_index];
  layout.names = extract_names(header, row_width, required_names);
  profile_rows(records.subspan(layout.header_index + 1), layout);
  std::size_t number_count = 0;
  for (const ColumnProfile& column : layout.columns) number_count += column.number_count;
  return {std::move(layout), best_score.match_count, number_count};
}

}  // namespace

TableLayout infer_layout(std::string_view sample, bool is_complete,
                         std::span<const std::string> required_names) {
  NameSet names;
  for (const std::string& name : required_names) names.insert(to_lower_case(trim_whitespace(name)));
  std::optional<LayoutCandidate> best;
  for (const char separator : {',', ';', '\t', '|', ' '}) {
    if (best && sample.find(separator) == std::string_view::npos) continue;
    const std::vector<Record> records = parse_sample(sample, separator, is_complete);
    if (records.empty()) continue;
    LayoutCandidate candidate = evaluate_separator(records, separator, names);
    // Names also contain spaces, so spaces are separators only if that yields more numbers.
    if (separator == ' ' && candidate.number_count <= (best ? best->number_count : 0)) continue;
    if (!best || std::pair(candidate.match_count, candidate.number_count) >
                     std::pair(best->match_count, best->number_count)) {
      best = std::move(candidate);
    }
  }
  return best ? std::move(best->layout) : TableLayout{};
}

}  // namespace difftree::detail
