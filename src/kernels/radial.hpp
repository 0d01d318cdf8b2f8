#pragma once

#include <cstddef>

#include "kernels/dispatch.hpp"

namespace difftree::detail {

struct RadialKernels {
  /// values[i] = sqrt(|point i - centre|^2 + offset), for `count` points stored as (dims, count).
  void (*compute_multiquadrics)(const double* points, std::size_t dimension, std::size_t count,
                                const double* center, double offset, double* values);

  template <Target>
  static const RadialKernels& on();
};

}  // namespace difftree::detail
