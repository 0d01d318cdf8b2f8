#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/bounds.hpp"

namespace difftree::detail {

/// prefix0, prefix1, ...
std::vector<std::string> make_numbered_names(std::string_view prefix, std::size_t count);

/// The index of `name`: an exact match, or else the only one that differs in letter case and
/// surrounding whitespace alone. Throws InvalidInput if several match equally well.
std::optional<std::size_t> find_name(std::span<const std::string> names, std::string_view name);

/// The index of `column` among `names`. `argument` names the user's argument in the error.
std::size_t resolve_column(std::span<const std::string> names, const Column& column,
                           std::string_view argument);

/// A duplicate name, if any.
std::optional<std::string> find_repeated_name(std::span<const std::string> names);

}  // namespace difftree::detail
