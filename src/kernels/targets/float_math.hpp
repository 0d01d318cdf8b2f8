#pragma once

// Single-precision building blocks of the training kernels.

#include <utility>

#include "kernels/targets/simd.hpp"

namespace difftree::detail {
namespace {

/// The sums of neighbouring lanes: those of a, then those of b.
template <std::size_t... kLane>
Floats sum_lane_pairs(Floats a, Floats b, std::index_sequence<kLane...>) {
  return Floats(__builtin_shufflevector(a.data, b.data, (2 * kLane)...)) +
         Floats(__builtin_shufflevector(a.data, b.data, (2 * kLane + 1)...));
}

/// Lane i of the result is the sum of the lanes of vectors[i]. xsimd::haddp promises the same, but
/// returns the sums out of order with AVX-512.
template <std::size_t kCount = kFloatLanes>
[[gnu::always_inline]] inline Floats sum_lanes(const Floats* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    return sum_lane_pairs(sum_lanes<kCount / 2>(vectors),
                          sum_lanes<kCount / 2>(vectors + kCount / 2),
                          std::make_index_sequence<kFloatLanes>());
  }
}

/// Separates the even lanes of a and b from their odd lanes.
template <std::size_t... kLane>
[[gnu::always_inline]] inline void deinterleave_lanes(Floats a, Floats b, Floats& even, Floats& odd,
                                                      std::index_sequence<kLane...>) {
  even = Floats(__builtin_shufflevector(a.data, b.data, (2 * kLane)...));
  odd = Floats(__builtin_shufflevector(a.data, b.data, (2 * kLane + 1)...));
}

/// Transposes the square matrix whose rows are kFloatLanes vectors.
inline void transpose_tile(Floats* rows) {
#pragma GCC unroll 4
  for (std::size_t round = 1; round < kFloatLanes; round *= 2) {
    Floats next[kFloatLanes];
#pragma GCC unroll 8
    for (std::size_t r = 0; r < kFloatLanes / 2; ++r) {
      deinterleave_lanes(rows[2 * r], rows[2 * r + 1], next[r], next[r + kFloatLanes / 2],
                         std::make_index_sequence<kFloatLanes>());
    }
#pragma GCC unroll 16
    for (std::size_t r = 0; r < kFloatLanes; ++r) rows[r] = next[r];
  }
}

/// Treats subnormal numbers as zero while it lives: many x86 processors are very slow on them.
class FlushSubnormals {
#if defined(__x86_64__)
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | kFlushResultsAndInputs); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResultsAndInputs = 0x8040;
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace
}  // namespace difftree::detail
