#include "kernels/covariance.hpp"

#include "kernels/targets/double_math.hpp"

namespace difftree::detail {
namespace {

// Loads min(count, Doubles::size) values and fills the other lanes with 0.
Doubles load_partial(const double* values, std::size_t count) {
  if (count >= Doubles::size) return Doubles::load_unaligned(values);
  double padded[Doubles::size] = {};
  for (std::size_t i = 0; i < count; ++i) padded[i] = values[i];
  return Doubles::load_unaligned(padded);
}

void store_partial(Doubles batch, double* values, std::size_t count) {
  if (count >= Doubles::size) return batch.store_unaligned(values);
  double padded[Doubles::size];
  batch.store_unaligned(padded);
  for (std::size_t i = 0; i < count; ++i) values[i] = padded[i];
}

void compute_squared_distances(PointColumns points, const double* center, double* distances) {
  constexpr std::size_t kVectors = 4;
  std::size_t i = 0;
  for (; i + kVectors * kDoubleLanes <= points.count; i += kVectors * kDoubleLanes) {
    Doubles sums[kVectors];
#pragma GCC unroll 4
    for (Doubles& sum : sums) sum = Doubles(0.0);
    for (std::size_t j = 0; j < points.dims; ++j) {
      const double* column = points.data + j * points.stride + i;
#pragma GCC unroll 4
      for (std::size_t v = 0; v < kVectors; ++v) {
        const Doubles difference = Doubles::load_unaligned(column + v * kDoubleLanes) - center[j];
        sums[v] = xsimd::fma(difference, difference, sums[v]);
      }
    }
#pragma GCC unroll 4
    for (std::size_t v = 0; v < kVectors; ++v)
      sums[v].store_unaligned(distances + i + v * kDoubleLanes);
  }
  for (; i < points.count; i += Doubles::size) {
    Doubles sum(0.0);
    for (std::size_t j = 0; j < points.dims; ++j) {
      const Doubles difference =
          load_partial(points.data + j * points.stride + i, points.count - i) - center[j];
      sum = xsimd::fma(difference, difference, sum);
    }
    store_partial(sum, distances + i, points.count - i);
  }
}

Doubles evaluate_rational_quadratic(int order, Doubles s) {
  const Doubles t = 1.0 / (1.0 + s);
  Doubles value = t * t * t;
  for (int step = 0; step < order; ++step) value *= -(3.0 + step) * t;
  return value;
}

Doubles evaluate_matern52(int order, Doubles s) {
  // The upper limit keeps products of two covariances out of the slow subnormal range.
  const Doubles a = xsimd::min(xsimd::sqrt(5.0 * s), Doubles(100.0));
  const Doubles decay = compute_exp(-a);
  if (order == 0) return (1.0 + a + a * a * (1.0 / 3)) * decay;
  if (order == 1) return (-5.0 / 6) * (1.0 + a) * decay;
  if (order == 2) return (25.0 / 12) * decay;
  return (-125.0 / 24) * decay / xsimd::max(a, Doubles(1e-100));
}

void evaluate_covariance(CovarianceFunction function, int order, const double* distances,
                         std::size_t count, double* values) {
  for (std::size_t i = 0; i < count; i += Doubles::size) {
    const Doubles s = load_partial(distances + i, count - i);
    store_partial(function == CovarianceFunction::matern52 ? evaluate_matern52(order, s)
                                                           : evaluate_rational_quadratic(order, s),
                  values + i, count - i);
  }
}

void add_squared_differences(PointColumns points, const double* center, const double* weights,
                             double* sums) {
  for (std::size_t j = 0; j < points.dims; ++j) {
    Doubles sum(0.0);
    for (std::size_t i = 0; i < points.count; i += Doubles::size) {
      const Doubles difference =
          load_partial(points.data + j * points.stride + i, points.count - i) - center[j];
      sum = xsimd::fma(difference * difference, load_partial(weights + i, points.count - i), sum);
    }
    sums[j] += xsimd::reduce_add(sum);
  }
}

}  // namespace

DIFFTREE_EXPORT_KERNELS(CovarianceKernels, compute_squared_distances, evaluate_covariance,
                        add_squared_differences)

}  // namespace difftree::detail
