#pragma once

// The inverse of a LogTransform as ReLU units, which keeps a network piecewise affine.

#include <vector>

#include "difftree/model_parts.hpp"
#include "training/log_outputs/log_transform.hpp"

namespace difftree::detail {

/// y = intercept + sum over i of weights[i] * max(0, z - knots[i]). It is monotone, constant below
/// the first knot and affine above the last.
struct PiecewiseExponential {
  std::size_t output_index = 0;
  double intercept = 0.0;
  Vector knots;
  Vector weights;

  double evaluate(double z) const;
};

/// The approximation of the inverse of `transform` on [min_z, max_z] by `unit_count` >= 1 equal
/// segments that has the least maximum relative error.
PiecewiseExponential approximate_exponential(const LogTransform& transform, std::size_t unit_count);

/// The root mean square of that relative error for segments of this width in z.
inline double estimate_exponential_error(double segment_width) {
  return segment_width * segment_width / 23;
}

/// Passes outputs of `network` through `exponentials`, by one more hidden layer.
void append_exponential_layer(ReluNetwork& network,
                              const std::vector<PiecewiseExponential>& exponentials);

}  // namespace difftree::detail
