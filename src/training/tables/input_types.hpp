#pragma once

#include "difftree/dataset.hpp"

namespace difftree::detail {

/// The names and types of the columns of `data.X`, with integer inputs inferred unless
/// `data.integers` lists them. Throws InvalidInput if a column contradicts its type, or if the
/// levels exceed the limits.
InputSchema resolve_input_types(const Dataset& data);

}  // namespace difftree::detail
