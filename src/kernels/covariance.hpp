#pragma once

#include <cstddef>

#include "kernels/dispatch.hpp"

namespace difftree::detail {

/// A stationary covariance k(s), where s is the squared distance in length scales and k(0) = 1.
enum class CovarianceFunction {
  /// (1 + s)^-3. It has the more accurate mean on smooth functions.
  rational_quadratic,
  /// (1 + a + a^2 / 3) exp(-a), a = sqrt(5 s). It has the better calibrated variance away from the
  /// training rows.
  matern52,
};

/// `count` points stored as (dims, count) in row-major order, with `stride` elements per row.
struct PointColumns {
  const double* data;
  std::size_t dims;
  std::size_t count;
  std::size_t stride;
};

struct CovarianceKernels {
  /// distances[i] = |point i - center|^2
  void (*compute_squared_distances)(PointColumns points, const double* center, double* distances);
  /// values[i] = the derivative of k of this `order` (0 to 3) at s = distances[i], to a relative
  /// error of a few epsilons. The arrays may be the same. The third derivative of matern52 is
  /// singular at s = 0, where a large finite value is returned.
  void (*evaluate_covariance)(CovarianceFunction function, int order, const double* distances,
                              std::size_t count, double* values);
  /// sums[j] += sum over i of weights[i] * (coordinate j of point i - center[j])^2
  void (*add_squared_differences)(PointColumns points, const double* center, const double* weights,
                                  double* sums);

  template <Target>
  static const CovarianceKernels& on();
};

}  // namespace difftree::detail
