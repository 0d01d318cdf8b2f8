#pragma once

// Infers the dialect of a table from its first lines.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace difftree::detail {

/// The number of lines from which the layout is inferred.
inline constexpr std::size_t kSampleLineCount = 200;

/// Cell counts of one column in the sample.
struct ColumnProfile {
  std::size_t number_count = 0;
  std::size_t percentage_count = 0;  ///< Numbers with a percent sign.
  bool has_three_digit_integer = false;

  bool has_percentages() const { return 2 * percentage_count > number_count; }
};

struct TableLayout {
  char separator = ',';
  char decimal_mark = 0;               ///< 0 if no number in the sample determines it.
  std::size_t header_index = 0;        ///< The number of records above the header.
  std::vector<std::string> names;      ///< The header's cells, without a comment marker.
  std::vector<ColumnProfile> columns;  ///< One per name.
  std::size_t max_row_width = 0;       ///< In cells, among the rows that contain a number.
  bool has_hash_labels = false;        ///< Every row starts with '#', so it marks no comment.
};

/// Selects the separator and the header record that match most of `required_names`. Searching by
/// name skips titles and allows numeric column names. `is_complete`: `sample` is the whole file.
TableLayout infer_layout(std::string_view sample, bool is_complete,
                         std::span<const std::string> required_names);

}  // namespace difftree::detail
