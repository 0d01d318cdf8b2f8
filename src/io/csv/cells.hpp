#pragma once

// Parsing and classification of one table cell.

#include <optional>
#include <string_view>

namespace difftree::detail {

/// Parses the finite, ungrouped number at the start of `text` with std::from_chars. Returns its
/// length, or 0 on failure. `decimal_mark` is '.', ',' or 0 to accept only integers. Unless it is
/// '.', exponents and numbers of over 15 digits are left to parse_number.
std::size_t parse_number_prefix(std::string_view text, char decimal_mark, double& value);

/// Parses a whole cell as a finite number with `decimal_mark` ('.' or ','). The other mark, a space
/// or an apostrophe may separate groups of three digits. A trailing percent sign is ignored.
std::optional<double> parse_number(std::string_view cell, char decimal_mark);

/// Returns the only decimal mark with which `cell` parses, or 0 if both or neither do.
char infer_decimal_mark(std::string_view cell);

/// Whether parse_number succeeds with either decimal mark.
bool is_number(std::string_view cell);
/// Whether it is empty or a missing-value marker: NaN, n/a, #DIV/0!, ...
bool is_missing(std::string_view cell);
/// Whether it is a number with a prefix or suffix, such as "12 kg" or "(6.8)", or one out of range.
bool resembles_number(std::string_view cell);
/// Whether it could be a unit, such as "kg/s", "[K]", "1/s" or "m3", rather than a value.
bool resembles_unit(std::string_view cell);

}  // namespace difftree::detail
