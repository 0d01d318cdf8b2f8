#pragma once

// Checks on arguments. Each throws InvalidInput with the argument's name.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "difftree/matrix.hpp"

namespace difftree::detail {

/// The error gives the row and column of the first NaN or infinity, by `column_names` if not empty.
void require_finite(std::string_view name, MatrixView values,
                    std::span<const std::string> column_names = {});
/// Finite and > 0.
void require_positive(std::string_view name, double value);
/// Finite and >= 0.
void require_non_negative(std::string_view name, double value);
/// lo <= value <= hi.
void require_between(std::string_view name, std::int64_t value, std::int64_t lo, std::int64_t hi);
/// 0 <= value < 1.
void require_fraction(std::string_view name, double value);

}  // namespace difftree::detail
