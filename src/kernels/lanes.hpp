#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.hpp"

namespace difftree::detail {

/// One quantity at each row of a batch, in single precision.
struct alignas(64) Lane {
  static constexpr std::size_t kCapacity = 256;
  /// Every `length` below is a multiple of this.
  static constexpr std::size_t kStep = 4 * kMaxLanes;
  /// The slack keeps neighbouring lanes out of each other's cache sets.
  float at[kCapacity + kMaxLanes];
};

struct LanePair {
  std::uint32_t first;
  std::uint32_t second;
};

/// The arithmetic of network training. Each kernel works on the first `length` rows of its lanes.
struct LaneKernels {
  /// out[o] = sum_i weights[o * out_stride + i * in_stride] * in[i], added to what out[o] holds if
  /// `accumulate`.
  void (*combine)(const float* weights, std::size_t out_stride, std::size_t in_stride,
                  const Lane* in, std::size_t in_count, Lane* out, std::size_t out_count,
                  std::size_t length, bool accumulate);
  /// Replaces each value by evaluate_smooth_hinge(value, band), and stores the slope there.
  void (*activate)(const float* bands, Lane* values, Lane* slopes, std::size_t count,
                   std::size_t length);
  /// values[c] *= factors[c * factor_stride]
  void (*multiply)(Lane* values, const Lane* factors, std::size_t factor_stride, std::size_t count,
                   std::size_t length);
  /// values[c] -= others[c]
  void (*subtract)(Lane* values, const Lane* others, std::size_t count, std::size_t length);
  /// out[c] = sum over t < terms of a[t * stride + pairs[c].first] * b[t * stride +
  /// pairs[c].second]
  void (*multiply_pairs)(const Lane* a, const Lane* b, std::size_t terms, std::size_t stride,
                         const LanePair* pairs, Lane* out, std::size_t count, std::size_t length);
  /// sums[i * stride + j] += a[i] . b[j]
  void (*add_products)(const Lane* a, std::size_t a_count, const Lane* b, std::size_t b_count,
                       std::size_t length, float* sums, std::size_t stride);

  template <Target>
  static const LaneKernels& on();
};

}  // namespace difftree::detail
