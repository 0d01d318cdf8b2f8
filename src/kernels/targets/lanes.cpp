#include "kernels/lanes.hpp"

#include <bit>
#include <utility>

#include "kernels/targets/simd.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kWidth = Floats::size;

Floats load(const Lane& lane, std::size_t t) { return Floats::load_aligned(lane.at + t); }

template <std::size_t kOuts>
void combine_tile(const float* weights, std::size_t out_stride, std::size_t in_stride,
                  const Lane* in, std::size_t in_count, Lane* out, std::size_t length,
                  bool accumulate) {
  // Vectors at a time: enough sums to hide the latency of a multiply-add.
  constexpr std::size_t kMaxTile = std::bit_floor((kTileColumns == 4 ? 28 : 14) / (kOuts + 1));
  constexpr std::size_t kTile = kMaxTile < Lane::kStep / kWidth ? kMaxTile : Lane::kStep / kWidth;
  for (std::size_t t = 0; t < length; t += kTile * kWidth) {
    Floats sums[kOuts * kTile];
#pragma GCC unroll 24
    for (std::size_t e = 0; e < kOuts * kTile; ++e) {
      sums[e] = accumulate ? load(out[e / kTile], t + e % kTile * kWidth) : Floats(0.0F);
    }
    for (std::size_t i = 0; i < in_count; ++i) {
      Floats values[kTile];
#pragma GCC unroll 16
      for (std::size_t v = 0; v < kTile; ++v) values[v] = in_register(load(in[i], t + v * kWidth));
#pragma GCC unroll 6
      for (std::size_t o = 0; o < kOuts; ++o) {
        const Floats weight(weights[o * out_stride + i * in_stride]);
#pragma GCC unroll 16
        for (std::size_t v = 0; v < kTile; ++v) {
          sums[o * kTile + v] = xsimd::fma(weight, values[v], sums[o * kTile + v]);
        }
      }
    }
#pragma GCC unroll 24
    for (std::size_t e = 0; e < kOuts * kTile; ++e) {
      sums[e].store_aligned(out[e / kTile].at + t + e % kTile * kWidth);
    }
  }
}

void combine(const float* weights, std::size_t out_stride, std::size_t in_stride, const Lane* in,
             std::size_t in_count, Lane* out, std::size_t out_count, std::size_t length,
             bool accumulate) {
  static constexpr decltype(&combine_tile<1>) kTiles[] = {combine_tile<1>, combine_tile<2>,
                                                          combine_tile<3>, combine_tile<4>,
                                                          combine_tile<5>, combine_tile<6>};
  for (std::size_t o = 0, count = 0; o < out_count; o += count) {
    // Two tiles of four replace one of six and a narrow one.
    count = out_count - o <= 6 ? out_count - o : out_count - o <= 8 ? 4 : 6;
    kTiles[count - 1](weights + o * out_stride, out_stride, in_stride, in, in_count, out + o,
                      length, accumulate);
  }
}

void activate(const float* bands, Lane* values, Lane* slopes, std::size_t count,
              std::size_t length) {
  const Floats zero(0.0F), one(1.0F);
  for (std::size_t c = 0; c < count; ++c) {
    if (bands[c] == 0) {
      for (std::size_t t = 0; t < length; t += kWidth) {
        const Floats h = load(values[c], t);
        xsimd::select(h > zero, one, zero).store_aligned(slopes[c].at + t);
        xsimd::max(h, zero).store_aligned(values[c].at + t);
      }
      continue;
    }
    const Floats band(bands[c]), rate(0.5F / bands[c]), half(0.5F);
    for (std::size_t t = 0; t < length; t += kWidth) {
      const Floats h = load(values[c], t);
      const Floats slope = xsimd::min(xsimd::max(xsimd::fma(h, rate, half), zero), one);
      slope.store_aligned(slopes[c].at + t);
      xsimd::max(h, band * slope * slope).store_aligned(values[c].at + t);
    }
  }
}

void multiply(Lane* values, const Lane* factors, std::size_t factor_stride, std::size_t count,
              std::size_t length) {
  for (std::size_t c = 0; c < count; ++c) {
#pragma GCC unroll 4
    for (std::size_t t = 0; t < length; t += kWidth) {
      (load(values[c], t) * load(factors[c * factor_stride], t)).store_aligned(values[c].at + t);
    }
  }
}

void subtract(Lane* values, const Lane* others, std::size_t count, std::size_t length) {
  for (std::size_t c = 0; c < count; ++c) {
    for (std::size_t t = 0; t < length; t += kWidth) {
      (load(values[c], t) - load(others[c], t)).store_aligned(values[c].at + t);
    }
  }
}

void multiply_pairs(const Lane* a, const Lane* b, std::size_t terms, std::size_t stride,
                    const LanePair* pairs, Lane* out, std::size_t count, std::size_t length) {
  for (std::size_t c = 0; c < count; ++c) {
    const Lane* left = a + pairs[c].first;
    const Lane* right = b + pairs[c].second;
    for (std::size_t t = 0; t < length; t += 4 * kWidth) {
      Floats sums[4];
#pragma GCC unroll 4
      for (std::size_t e = 0; e < 4; ++e) {
        sums[e] = load(*left, t + e * kWidth) * load(*right, t + e * kWidth);
      }
      for (std::size_t term = 1; term < terms; ++term) {
#pragma GCC unroll 4
        for (std::size_t e = 0; e < 4; ++e) {
          sums[e] = xsimd::fma(load(left[term * stride], t + e * kWidth),
                               load(right[term * stride], t + e * kWidth), sums[e]);
        }
      }
#pragma GCC unroll 4
      for (std::size_t e = 0; e < 4; ++e) sums[e].store_aligned(out[c].at + t + e * kWidth);
    }
  }
}

// a[kFrom], b[kFrom], a[kFrom + 1], b[kFrom + 1], ...
template <std::size_t kFrom, std::size_t... kIndex>
[[gnu::always_inline]] inline Floats interleave(Floats a, Floats b,
                                                std::index_sequence<kIndex...>) {
  return __builtin_shufflevector(a.data, b.data, (kFrom + kIndex / 2 + kIndex % 2 * kWidth)...);
}

// Element e of the result is the sum of vectors[e]. Each round interleaves two vectors and adds the
// halves, which costs a fifth of summing them one by one.
template <std::size_t kCount = kWidth>
[[gnu::always_inline]] inline Floats reduce_each_vector(const Floats* vectors,
                                                        std::size_t stride = 1) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    const Floats even = reduce_each_vector<kCount / 2>(vectors, 2 * stride);
    const Floats odd = reduce_each_vector<kCount / 2>(vectors + stride, 2 * stride);
    return interleave<0>(even, odd, std::make_index_sequence<kWidth>()) +
           interleave<kWidth / 2>(even, odd, std::make_index_sequence<kWidth>());
  }
}

template <std::size_t kRows, std::size_t kCols>
void add_tile(const Lane* a, const Lane* b, std::size_t length, float* sums, std::size_t stride) {
  constexpr std::size_t kCount = kRows * kCols;
  constexpr std::size_t kPadded = (kCount + kWidth - 1) / kWidth * kWidth;
  Floats partial[kPadded];
#pragma GCC unroll 16
  for (Floats& sum : partial) sum = Floats(0.0F);
  for (std::size_t t = 0; t < length; t += kWidth) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kRows; ++i) {
      const Floats left = in_register(load(a[i], t));
#pragma GCC unroll 8
      for (std::size_t j = 0; j < kCols; ++j) {
        partial[i * kCols + j] = xsimd::fma(left, load(b[j], t), partial[i * kCols + j]);
      }
    }
  }
  // Summing a whole vector's worth together is cheaper than half of them one by one.
  constexpr std::size_t kBatchedCount =
      kTarget == Target::avx512 ? kCount / kWidth * kWidth : kPadded;
  alignas(64) float totals[kPadded];
#pragma GCC unroll 4
  for (std::size_t e = 0; e < kBatchedCount; e += kWidth)
    reduce_each_vector(partial + e).store_aligned(totals + e);
#pragma GCC unroll 16
  for (std::size_t e = kBatchedCount; e < kCount; ++e) totals[e] = xsimd::reduce_add(partial[e]);
#pragma GCC unroll 4
  for (std::size_t i = 0; i < kRows; ++i) {
    float* __restrict row = sums + i * stride;
    for (std::size_t j = 0; j < kCols; ++j) row[j] += totals[i * kCols + j];
  }
}

template <std::size_t kRows>
void add_strip(const Lane* a, const Lane* b, std::size_t b_count, std::size_t length, float* sums,
               std::size_t stride) {
  std::size_t j = 0;
  constexpr std::size_t kCols = kRows == 4 ? kTileColumns : 8 / kRows;
  for (; j + kCols <= b_count; j += kCols)
    add_tile<kRows, kCols>(a, b + j, length, sums + j, stride);
  for (; j + 2 <= b_count; j += 2) add_tile<kRows, 2>(a, b + j, length, sums + j, stride);
  if (j < b_count) add_tile<kRows, 1>(a, b + j, length, sums + j, stride);
}

void add_products(const Lane* a, std::size_t a_count, const Lane* b, std::size_t b_count,
                  std::size_t length, float* sums, std::size_t stride) {
  std::size_t i = 0;
  for (; i + 4 <= a_count; i += 4)
    add_strip<4>(a + i, b, b_count, length, sums + i * stride, stride);
  for (; i + 2 <= a_count; i += 2)
    add_strip<2>(a + i, b, b_count, length, sums + i * stride, stride);
  for (; i < a_count; ++i) add_strip<1>(a + i, b, b_count, length, sums + i * stride, stride);
}

}  // namespace

DIFFTREE_EXPORT_KERNELS(LaneKernels, combine, activate, multiply, subtract, multiply_pairs,
                        add_products)

}  // namespace difftree::detail
