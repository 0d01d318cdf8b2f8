#pragma once

#include "difftree/dataset.hpp"

namespace difftree::detail {

/// Whether a column of `data.X` holds 2 to 20 consecutive integers and nothing else, apart from NaN
/// and rows of weight 0. Such an input is inferred to be integer.
bool has_consecutive_integers(const Dataset& data, std::size_t column);

}  // namespace difftree::detail
