#include "kernels/radial.hpp"

#include "kernels/targets/simd.hpp"

namespace difftree::detail {
namespace {

void compute_multiquadrics(const double* points, std::size_t dimension, std::size_t count,
                           const double* center, double offset, double* values) {
  std::size_t i = 0;
  for (; i + Doubles::size <= count; i += Doubles::size) {
    Doubles sum(offset);
    for (std::size_t j = 0; j < dimension; ++j) {
      const Doubles difference = Doubles::load_unaligned(points + j * count + i) - center[j];
      sum = xsimd::fma(difference, difference, sum);
    }
    xsimd::sqrt(sum).store_unaligned(values + i);
  }
  for (; i < count; ++i) {
    double sum = offset;
    for (std::size_t j = 0; j < dimension; ++j) {
      const double difference = points[j * count + i] - center[j];
      sum += difference * difference;
    }
    values[i] = __builtin_sqrt(sum);
  }
}

}  // namespace

DIFFTREE_EXPORT_KERNELS(RadialKernels, compute_multiquadrics)

}  // namespace difftree::detail
