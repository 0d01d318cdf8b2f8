#include "training/data/integer_columns.hpp"

#include <cmath>
#include <set>

namespace difftree::detail {

bool has_consecutive_integers(const Dataset& data, std::size_t column) {
  constexpr std::size_t kMaxInferredIntegerCount = 20;
  std::set<double> values;
  for (std::size_t i = 0; i < data.X.rows(); ++i) {
    if (i < data.weights.size() && data.weights[i] == 0) continue;
    const double value = data.X(i, column);
    if (std::isnan(value)) continue;
    values.insert(value);
    if (value != std::floor(value) || values.size() > kMaxInferredIntegerCount) return false;
  }
  return values.size() > 1 && *values.rbegin() - *values.begin() == values.size() - 1.0;
}

}  // namespace difftree::detail
