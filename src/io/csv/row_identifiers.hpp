#pragma once

// Recognizes numeric columns that identify rows and therefore are not variables.

#include <string_view>

#include "difftree/matrix.hpp"

namespace difftree::detail {

/// Whether `name` denotes an index, a run number or a timestamp, and `values` (n, 1) agree.
bool is_named_row_identifier(std::string_view name, MatrixView values);

/// Whether `values` (n, 1) are 0, 1, 2, ... or 1, 2, 3, ..., too many to be the levels of a factor.
bool is_row_counter(MatrixView values);

/// Whether a column name announces free text, such as "Notes".
bool is_comment_name(std::string_view name);

}  // namespace difftree::detail
