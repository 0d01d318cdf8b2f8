#include "base/names.hpp"

#include <unordered_set>

#include "base/text.hpp"

namespace difftree::detail {

std::vector<std::string> make_numbered_names(std::string_view prefix, std::size_t count) {
  std::vector<std::string> names(count);
  for (std::size_t j = 0; j < count; ++j) names[j] = format_string("{}{}", prefix, j);
  return names;
}

std::optional<std::size_t> find_name(std::span<const std::string> names, std::string_view name) {
  const auto find_unique_match = [&](const auto& matches) {
    std::optional<std::size_t> found;
    for (std::size_t j = 0; j < names.size(); ++j) {
      if (!matches(names[j])) continue;
      if (found) {
        throw_invalid_input(
            "the name {} is ambiguous: it matches both column {} ({}) and column {} ({})",
            quote_string(name), *found + 1, quote_string(names[*found]), j + 1,
            quote_string(names[j]));
      }
      found = j;
    }
    return found;
  };
  if (const auto exact =
          find_unique_match([&](const std::string& other) { return other == name; })) {
    return exact;
  }
  const std::string normalized_name = to_lower_case(trim_whitespace(name));
  return find_unique_match([&](const std::string& other) {
    return to_lower_case(trim_whitespace(other)) == normalized_name;
  });
}

std::size_t resolve_column(std::span<const std::string> names, const Column& column,
                           std::string_view argument) {
  if (const auto* index = std::get_if<std::int64_t>(&column)) {
    require(*index >= 0 && *index < std::ssize(names),
            "{}: index {} is out of range; it must be between 0 and {}", argument, *index,
            std::ssize(names) - 1);
    return static_cast<std::size_t>(*index);
  }
  const auto& name = std::get<std::string>(column);
  if (const auto found = find_name(names, name)) return *found;
  throw_invalid_input("{}: there is no column {}; the choices are {}", argument, quote_string(name),
                      quote_list(names));
}

std::optional<std::string> find_repeated_name(std::span<const std::string> names) {
  std::unordered_set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) return name;
  }
  return std::nullopt;
}

}  // namespace difftree::detail
