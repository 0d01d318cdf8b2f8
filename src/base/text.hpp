#pragma once

#include <fmt/base.h>

#include <span>
#include <string>
#include <string_view>

#include "difftree/errors.hpp"

namespace difftree::detail {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

/// fmt::format, with the formatting code compiled once. "{}" prints a double with the fewest
/// digits that round-trip.
template <class... Args>
std::string format_string(fmt::format_string<Args...> pattern, Args&&... arguments) {
  return format_packed(pattern.get(), fmt::make_format_args(arguments...));
}

/// Throws InvalidInput. The message must name the argument, its value and the violated constraint.
template <class... Args>
[[noreturn]] void throw_invalid_input(fmt::format_string<Args...> pattern, Args&&... arguments) {
  throw InvalidInput(format_packed(pattern.get(), fmt::make_format_args(arguments...)));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> pattern, Args&&... arguments) {
  if (!condition) [[unlikely]] {
    throw InvalidInput(format_packed(pattern.get(), fmt::make_format_args(arguments...)));
  }
}

/// Appends the shortest decimal representation that round-trips to `value`.
void append_number(std::string& out, double value);

using difftree::quote_list;
using difftree::quote_string;

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

inline std::string_view trim_whitespace(std::string_view text) {
  const auto is_whitespace = [](char c) {
    return c <= ' ' && (c == ' ' || c == '\t' || c == '\r' || c == '\n');
  };
  while (!text.empty() && is_whitespace(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_whitespace(text.back())) text.remove_suffix(1);
  return text;
}
/// Converts Latin, Greek and Cyrillic letters to lower case; the byte length is unchanged.
std::string to_lower_case(std::string_view text);

}  // namespace difftree::detail
