#pragma once

// The CSV row parser (RFC 4180, with any line ending).

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/matrix.hpp"

namespace difftree::detail {

struct RecordFormat {
  char separator = ',';   ///< ' ' stands for any run of spaces.
  char decimal_mark = 0;  ///< '.', ',' or 0 if it is not known yet.
  /// Nonzero for each column whose unquoted numbers are converted during the split, which saves a
  /// second scan of those cells.
  std::vector<std::uint8_t> converted_columns;
};

struct Record {
  /// Without surrounding spaces and quotes. A doubled quote stays doubled; see unescape_cell.
  std::vector<std::string_view> cells;
  /// One per entry of RecordFormat::converted_columns; NaN where no number was converted.
  Vector numbers;
  std::size_t line_count = 0;
  bool starts_with_hash = false;  ///< Its first character is '#', as in a comment.

  bool is_blank() const;
};

/// Parses the record at the start of `text` and returns its length, or 0 if it may continue past
/// the end of `text`. With `at_end` no text follows, and 0 means that a quote is unterminated.
std::size_t parse_record(std::string_view text, const RecordFormat& format, bool at_end,
                         Record& record);

std::size_t count_line_breaks(std::string_view text);

std::string unescape_cell(std::string_view cell);

}  // namespace difftree::detail
