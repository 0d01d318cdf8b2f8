#define FMT_HEADER_ONLY
#include "base/text.hpp"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>
#include <clocale>
#include <cwctype>

namespace difftree::detail {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

void append_number(std::string& out, double value) {
  fmt::basic_memory_buffer<char, 32> digits;
  fmt::format_to(fmt::appender(digits), FMT_COMPILE("{}"), value);
  out.append(digits.data(), digits.size());
}

std::string to_lower_case(std::string_view text) {
  std::string lower(text);
  for (std::size_t i = 0; i < lower.size(); ++i) {
    if (lower[i] >= 'A' && lower[i] <= 'Z') lower[i] = static_cast<char>(lower[i] - 'A' + 'a');
    if ((lower[i] & 0xE0) != 0xC0 || (lower[i + 1] & 0xC0) != 0x80) continue;
    // A character of two bytes: accented Latin, Greek or Cyrillic.
    static const locale_t kUnicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    if (kUnicode == nullptr) continue;
    const wint_t code = towlower_l((lower[i] & 0x1F) << 6 | (lower[i + 1] & 0x3F), kUnicode);
    if (code < 0x80 || code >= 0x800) continue;
    lower[i] = static_cast<char>(0xC0 | code >> 6);
    lower[i + 1] = static_cast<char>(0x80 | (code & 0x3F));
  }
  return lower;
}

}  // namespace difftree::detail

namespace difftree {

std::string quote_string(std::string_view text) {
  constexpr std::size_t kMaxLength = 60;
  const std::string escaped = fmt::format("{:?}", text.substr(0, kMaxLength));
  return fmt::format("'{}{}'", std::string_view(escaped).substr(1, escaped.size() - 2),
                     text.size() > kMaxLength ? "..." : "");
}

std::string quote_list(std::span<const std::string> names) {
  constexpr std::size_t kMaxNameCount = 20;
  std::string list;
  for (const std::string& name : names.first(std::min(names.size(), kMaxNameCount))) {
    list += (list.empty() ? "" : ", ") + quote_string(name);
  }
  if (names.size() > kMaxNameCount)
    list += fmt::format(" and {} more", names.size() - kMaxNameCount);
  return list;
}

}  // namespace difftree
