#define FMT_HEADER_ONLY
#include "text.hpp"

#include <fmt/compile.h>
#include <fmt/format.h>

namespace difftree::cli {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

void append_number(std::string& output, double value) {
  fmt::basic_memory_buffer<char, 32> digits;
  fmt::format_to(fmt::appender(digits), FMT_COMPILE("{}"), value);
  output.append(digits.data(), digits.size());
}

}  // namespace difftree::cli
