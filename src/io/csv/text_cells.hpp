#pragma once

// The cells of one column that are not numbers, from which a categorical input gets its levels.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "difftree/input_schema.hpp"

namespace difftree::detail {

/// Whether a cell of a categorical column is missing. "none" and "Na" are labels.
bool is_missing_label(std::string_view cell);

/// Whether the cell has only digits, and more of them than a double distinguishes.
bool is_long_digit_string(std::string_view cell);

/// Returns 1 for "true" and 0 for "false", in any letter case.
std::optional<double> parse_boolean_cell(std::string_view cell);

class TextCells {
 public:
  /// Rows must be added in ascending order.
  void add_label(std::size_t row, std::string_view cell);
  void add_missing(std::size_t row);
  /// Records how a number is spelled, which is its label if the column turns out to hold text.
  void add_number(std::size_t row, std::string_view cell);
  /// Makes the levels strings even if every cell is a number.
  void keep_spellings() { keeps_spellings_ = true; }

  bool is_missing(std::size_t row) const { return get_code(row) == kMissing; }
  /// Equal for two rows if both hold the same label, are missing or hold numbers.
  std::int32_t get_code(std::size_t row) const {
    return row < codes_.size() ? codes_[row] : kNumber;
  }
  std::size_t count_missing() const;
  /// Whether every label is made of digits and the punctuation of dates and times.
  bool has_only_timestamps() const;

  /// The levels in ascending order: booleans, integers or reals if every cell is one, and otherwise
  /// strings. `numbers` (n, 1) gives the rows without a label, none of which may be missing.
  /// Fills `indices` (n,). Returns no level if there are more than limits::kLevels.
  std::vector<Label> encode_levels(MatrixView numbers, Vector& indices) const;

 private:
  static constexpr std::int32_t kNumber = -1;
  static constexpr std::int32_t kMissing = -2;

  void set_code(std::size_t row, std::int32_t code);

  std::vector<std::int32_t> codes_;  // By row. Later rows hold numbers.
  // It stops growing just above limits::kLevels, so that unique identifiers cost no memory.
  std::unordered_map<std::string, std::int32_t> code_by_label_;
  // The same for the numbers other than plain integers, whose spelling follows from their value.
  std::vector<std::int32_t> spelling_codes_;
  std::unordered_map<std::string, std::int32_t> code_by_spelling_;
  bool keeps_spellings_ = false;
};

}  // namespace difftree::detail
