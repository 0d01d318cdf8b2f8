#pragma once

#include "io/json.hpp"

namespace difftree::detail {

/// Rewrites the JSON object of a model file from format 1 to format 2. Keys that are missing or
/// have the wrong type are left for the reader to report.
void migrate_from_format_1(Json& file);

}  // namespace difftree::detail
