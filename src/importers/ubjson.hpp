#pragma once

#include <string_view>

#include "io/json.hpp"

namespace difftree::detail {

/// Parses Universal Binary JSON as XGBoost writes it. Unlike nlohmann's reader, it limits the
/// nesting and allocates in proportion to the input. Throws InvalidInput for malformed input.
Json parse_ubjson(std::string_view bytes);

}  // namespace difftree::detail
