#pragma once

// String formatting and argument checks. Only text.cpp compiles fmt's implementation.

#include <fmt/base.h>

#include <string>

#include "difftree/errors.hpp"

namespace difftree::cli {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string format_string(fmt::format_string<Args...> pattern, Args&&... arguments) {
  return format_packed(pattern.get(), fmt::make_format_args(arguments...));
}

/// Throws InvalidInput with the formatted message unless `condition` holds.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> pattern, Args&&... arguments) {
  if (!condition)
    throw InvalidInput(format_packed(pattern.get(), fmt::make_format_args(arguments...)));
}

/// Appends the shortest decimal representation that round-trips to `value`.
void append_number(std::string& output, double value);

}  // namespace difftree::cli
