#pragma once

// Products of vector lanes with a few rows of a matrix, for the kernels on a network's zonotope.

#include "kernels/targets/simd.hpp"
#include "kernels/zonotope.hpp"

namespace difftree::detail {
namespace {

// The coefficient rows of a block. Those beyond its count repeat the last one.
struct BlockRows {
  BlockRows(const float* first_row, std::size_t stride, std::size_t count) {
#pragma GCC unroll 4
    for (std::size_t r = 0; r < kUnitBlockSize; ++r) {
      rows[r] = first_row + (r < count ? r : count - 1) * stride;
    }
  }
  BlockRows(const ZonotopeView& zonotope, const UnitBlock& block)
      : BlockRows(zonotope.coefficients + block.first * zonotope.stride, zonotope.stride,
                  block.count) {}

  // sum + the sum over r of multipliers[r] * (coefficient `variable` of row r)
  [[gnu::always_inline]] Floats add_column(const Floats* multipliers, std::size_t variable,
                                           Floats sum) const {
#pragma GCC unroll 4
    for (std::size_t r = 0; r < kUnitBlockSize; ++r) {
      sum = xsimd::fma(multipliers[r], Floats(rows[r][variable]), sum);
    }
    return sum;
  }

  // sums[r] += value * (coefficient `variable` of row r)
  [[gnu::always_inline]] void add_products(Floats value, std::size_t variable, Floats* sums) const {
#pragma GCC unroll 4
    for (std::size_t r = 0; r < kUnitBlockSize; ++r) {
      sums[r] = xsimd::fma(value, Floats(rows[r][variable]), sums[r]);
    }
  }

  const float* rows[kUnitBlockSize];
};

}  // namespace
}  // namespace difftree::detail
