#include "io/csv/cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string>

#include "base/text.hpp"

namespace difftree::detail {
namespace {

constexpr std::string_view kNumberCharacters = "0123456789.,";
constexpr std::string_view kTypographicMinus = "\u2212";
constexpr std::array<std::string_view, 3> kSpaces{" ", "\u00a0", "\u202f"};
constexpr auto kNotFound = std::string_view::npos;

std::size_t parse_with_decimal_point(std::string_view text, double& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && std::isfinite(value) ? end - text.data() : 0;
}

// Converts the digits on both sides of the mark as integers, in about half the time of the
// floating-point overload of std::from_chars. With at most 15 digits, the significand and the power
// of ten are exact doubles, so their quotient is correctly rounded. Returns 0 for any other form.
std::size_t parse_short_decimal(std::string_view text, char decimal_mark, double& value) {
  static constexpr std::array kPowersOfTen{1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                           1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  const auto sign_length = static_cast<int>(text.starts_with('-'));
  const char* const first = text.data() + sign_length;
  const char* const last = text.data() + text.size();
  std::uint64_t integer_part = 0, fraction = 0;
  const char* const mark = std::from_chars(first, last, integer_part).ptr;
  const bool has_mark = mark != last && *mark == decimal_mark && decimal_mark != 0;
  const char* const end = has_mark ? std::from_chars(mark + 1, last, fraction).ptr : mark;
  if (mark == first || end - first >= std::ssize(kPowersOfTen) ||
      (end != last && (*end | 32) == 'e')) {
    return 0;
  }
  const double power = kPowersOfTen[has_mark ? end - mark - 1 : 0];
  const double significand =
      static_cast<std::int64_t>(integer_part) * power + static_cast<std::int64_t>(fraction);
  value = (1 - 2 * sign_length) * significand / power;
  return end - text.data();
}

// Whether bytes 9 to 16 are in the range 0x30-0x3F, as in a number too long for
// parse_short_decimal.
bool has_long_digit_run(std::string_view text) {
  std::uint64_t word = 0;
  if (text.size() >= 16) std::memcpy(&word, text.data() + 8, sizeof word);
  return (word & 0xF0F0F0F0F0F0F0F0) == 0x3030303030303030;
}

bool parse_whole_text(std::string_view text, double& value) {
  return !text.empty() && parse_with_decimal_point(text, value) == text.size();
}

bool is_letter(char c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; }

std::size_t find_first_digit(std::string_view text) {
  const auto* const found = std::ranges::find_if(text, is_digit);
  return found == text.end() ? kNotFound : found - text.begin();
}

// Rejects most words, dates and times without parsing them.
bool has_non_numeric_character(std::string_view cell) {
  for (std::size_t i = 0; i < cell.size(); ++i) {
    const char c = cell[i];
    if (is_digit(c)) continue;
    if (is_letter(c) ? c != 'e' && c != 'E' && c != 'D'
                     : c == ':' || c == '/' || (c == '-' && i > 0 && is_digit(cell[i - 1]))) {
      return true;
    }
  }
  return false;
}

bool is_one_of(std::string_view cell, std::initializer_list<std::string_view> words) {
  const auto is_same_letter = [](char c, char lower) {
    return (is_letter(c) ? c | 32 : c) == lower;
  };
  return std::ranges::any_of(
      words, [&](std::string_view word) { return std::ranges::equal(cell, word, is_same_letter); });
}

// Whether the digits are grouped as in 12,345,678.
bool is_grouped(std::string_view integer_part, char group_mark) {
  if (integer_part.size() % 4 == 0 || integer_part.front() == '0') return false;
  for (std::size_t i = 0; i < integer_part.size(); ++i) {
    if ((integer_part.size() - i) % 4 == 0 ? integer_part[i] != group_mark
                                           : !is_digit(integer_part[i]))
      return false;
  }
  return true;
}

// The length of the apostrophe or space, of any width, that starts `text`; 0 if there is none.
std::size_t get_group_separator_length(std::string_view text) {
  for (const std::string_view space : kSpaces) {
    if (text.starts_with(space)) return space.size();
  }
  return text.starts_with('\'') ? 1 : 0;
}

}  // namespace

std::size_t parse_number_prefix(std::string_view text, char decimal_mark, double& value) {
  if (decimal_mark != '.') return parse_short_decimal(text, decimal_mark, value);
  const std::size_t length = has_long_digit_run(text) ? 0 : parse_short_decimal(text, '.', value);
  return length > 0 ? length : parse_with_decimal_point(text, value);
}

std::optional<double> parse_number(std::string_view cell, char decimal_mark) {
  double value = 0.0;
  if (decimal_mark == '.' && parse_whole_text(cell, value)) return value;
  if (has_non_numeric_character(cell)) return {};
  if (cell.ends_with('%')) {
    cell.remove_suffix(1);
    for (const std::string_view space : kSpaces) {
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  const bool typographic = cell.starts_with(kTypographicMinus);
  const bool negative = typographic || cell.starts_with('-');
  if (negative || cell.starts_with('+'))
    cell.remove_prefix(typographic ? kTypographicMinus.size() : 1);
  std::array<char, 80> normalized;
  if (cell.empty() || cell.size() > normalized.size() ||
      kNumberCharacters.find(cell[0]) == kNotFound)
    return {};

  const char group_mark = decimal_mark == '.' ? ',' : '.';
  std::size_t length = 0;
  for (std::size_t i = 0; i < cell.size(); ++i) {
    const std::size_t separator_length =
        is_digit(cell[i]) ? 0 : get_group_separator_length(cell.substr(i));
    if (separator_length > 0 && cell.find(group_mark) != kNotFound) return {};
    // Fortran writes the exponent of a double with D.
    normalized[length++] = separator_length > 0 ? group_mark : cell[i] == 'D' ? 'E' : cell[i];
    if (separator_length > 0) i += separator_length - 1;
  }
  const std::string_view text(normalized.data(), length);
  if (const std::size_t last_group = text.rfind(group_mark); last_group != kNotFound) {
    const std::string_view integer_part = text.substr(0, text.find(decimal_mark));
    if (last_group >= integer_part.size() || !is_grouped(integer_part, group_mark)) return {};
  }
  char* const end = std::remove(normalized.data(), normalized.data() + length, group_mark);
  std::replace(normalized.data(), end, decimal_mark, '.');
  if (!parse_whole_text({normalized.data(), end}, value)) return {};
  return negative ? -value : value;
}

char infer_decimal_mark(std::string_view cell) {
  const bool parses_with_point = parse_number(cell, '.').has_value();
  const bool parses_with_comma = parse_number(cell, ',').has_value();
  return parses_with_point == parses_with_comma ? '\0' : parses_with_point ? '.' : ',';
}

bool is_number(std::string_view cell) { return parse_number(cell, '.') || parse_number(cell, ','); }

bool is_missing(std::string_view cell) {
  const bool spreadsheet_error =
      cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?'));
  return cell.empty() || spreadsheet_error ||
         is_one_of(cell, {"nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "missing",
                          "?", "-", "--", ".", "inf", "+inf", "-inf", "infinity", "-infinity"});
}

bool resembles_number(std::string_view cell) {
  const std::size_t first = find_first_digit(cell);
  if (first == kNotFound || std::ranges::any_of(cell.substr(0, first), is_letter) ||
      cell.starts_with('#'))
    return false;
  // Spaces and apostrophes group digits too.
  const auto is_number_character = [](char c) {
    return is_digit(c) || c == '.' || c == ',' || c == ' ' || c == '\'';
  };
  std::size_t end = first;
  while (end < cell.size() && is_number_character(cell[end])) ++end;
  const std::string_view number = cell.substr(first, end - first), suffix = cell.substr(end);
  if (std::ranges::count(number, '.') > 1 && !is_number(trim_whitespace(number)))
    return false;  // A date.
  // A chemical name, such as 2-propanol.
  if (suffix.size() > 2 && suffix[0] == '-' && is_letter(suffix[1])) return false;
  const bool exponent =
      (suffix.starts_with('e') || suffix.starts_with('E')) && is_number(suffix.substr(1));
  // Further digits make it a date, a time or a code, except for a power as in m3.
  const std::size_t digit = find_first_digit(suffix);
  return exponent || digit == kNotFound ||
         (digit > 0 && is_letter(suffix[digit - 1]) &&
          std::ranges::count_if(suffix, is_digit) == 1);
}

bool resembles_unit(std::string_view cell) {
  if (cell.empty() || cell == "-") return true;
  if (is_missing(cell)) return false;
  if (cell.starts_with('[') || cell.find("1/") <= 1 || cell.find("10^") <= 1) {
    return cell.find_first_not_of("0123456789.,/[]-") != kNotFound || cell == "[-]" ||
           cell == "[1]";
  }
  const std::size_t digit = find_first_digit(cell);
  return digit == kNotFound || (!resembles_number(cell) && digit > 0 && cell[digit - 1] != ' ');
}

}  // namespace difftree::detail
