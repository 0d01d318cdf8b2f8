#include "base/checks.hpp"

#include <cmath>

#include "base/text.hpp"

namespace difftree::detail {

void require_finite(std::string_view name, MatrixView values,
                    std::span<const std::string> column_names) {
  for (std::size_t i = 0; i < values.rows(); ++i) {
    for (std::size_t j = 0; j < values.cols(); ++j) {
      if (std::isfinite(values(i, j))) [[likely]]
        continue;
      throw_invalid_input(
          "{} contains {} at row {}, column {}", name,
          std::isnan(values(i, j)) ? "NaN" : "infinity", i,
          j < column_names.size() ? quote_string(column_names[j]) : std::to_string(j));
    }
  }
}

void require_positive(std::string_view name, double value) {
  require(std::isfinite(value) && value > 0, "{} must be a positive number, not {}", name, value);
}

void require_non_negative(std::string_view name, double value) {
  require(std::isfinite(value) && value >= 0, "{} must be a finite number >= 0, not {}", name,
          value);
}

void require_between(std::string_view name, std::int64_t value, std::int64_t lo, std::int64_t hi) {
  require(lo <= value && value <= hi, "{} must be between {} and {}, not {}", name, lo, hi, value);
}

void require_fraction(std::string_view name, double value) {
  require(value >= 0 && value < 1, "{} must be at least 0 and below 1, not {}", name, value);
}

}  // namespace difftree::detail
