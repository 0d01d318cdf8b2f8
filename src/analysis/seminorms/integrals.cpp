#include "analysis/seminorms/integrals.hpp"

#include <cmath>

namespace difftree::detail {

double compute_free_volume(const Box& box) {
  double volume = 1.0;
  for (std::size_t j = 0; j < box.lo.size(); ++j) {
    if (box.lo[j] < box.hi[j]) volume *= box.hi[j] - box.lo[j];
  }
  return volume;
}

double compute_partial_norm(VectorView gradient, std::span<const std::size_t> inputs) {
  double sum = 0.0;
  for (const std::size_t j : inputs) sum += square(gradient[j]);
  return std::sqrt(sum);
}

}  // namespace difftree::detail
