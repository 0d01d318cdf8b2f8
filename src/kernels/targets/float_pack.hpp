#pragma once

// A pack of float vectors that every operation processes together. A soft tree's stages are long
// chains of dependent operations; with narrow vectors, two interleaved chains hide their latency
// and share each broadcast parameter.

#include <cstdint>

#include "kernels/targets/simd.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kPackVectors = kFloatLanes < kMaxLanes ? 2 : 1;
constexpr std::size_t kPackLanes = kPackVectors * kFloatLanes;

struct FloatPack {
  Floats vectors[kPackVectors];

  FloatPack() = default;
  ~FloatPack() = default;
  // g++ would make a default copy through the stack, in pieces of 16 bytes.
  [[gnu::always_inline]] FloatPack(const FloatPack& other) { *this = other; }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment)
  [[gnu::always_inline]] FloatPack& operator=(const FloatPack& other) {
#pragma GCC unroll 2
    for (std::size_t i = 0; i < kPackVectors; ++i) vectors[i].data = other.vectors[i].data;
    return *this;
  }
  // NOLINTNEXTLINE(google-explicit-constructor): scalars broadcast, as they do for xsimd::batch.
  [[gnu::always_inline]] FloatPack(float value) {
#pragma GCC unroll 2
    for (Floats& vector : vectors) vector = Floats(value);
  }

  [[gnu::always_inline]] static FloatPack load(const float* values) {
    FloatPack pack;
#pragma GCC unroll 2
    for (std::size_t i = 0; i < kPackVectors; ++i) {
      pack.vectors[i] = Floats::load_unaligned(values + i * kFloatLanes);
    }
    return pack;
  }
  [[gnu::always_inline]] void store(float* values) const {
#pragma GCC unroll 2
    for (std::size_t i = 0; i < kPackVectors; ++i) {
      vectors[i].store_unaligned(values + i * kFloatLanes);
    }
  }
  [[gnu::always_inline]] Floats sum_vectors() const {
    return kPackVectors == 1 ? vectors[0] : vectors[0] + vectors[kPackVectors - 1];
  }
};

/// Applies `operation` to the corresponding vectors of `packs`.
template <class Operation, class... Packs>
[[gnu::always_inline]] inline FloatPack map_vectors(Operation operation, const Packs&... packs) {
  FloatPack result;
#pragma GCC unroll 2
  for (std::size_t i = 0; i < kPackVectors; ++i) result.vectors[i] = operation(packs.vectors[i]...);
  return result;
}

[[gnu::always_inline]] inline FloatPack operator+(const FloatPack& a, const FloatPack& b) {
  return map_vectors([](Floats x, Floats y) { return x + y; }, a, b);
}
[[gnu::always_inline]] inline FloatPack operator-(const FloatPack& a, const FloatPack& b) {
  return map_vectors([](Floats x, Floats y) { return x - y; }, a, b);
}
[[gnu::always_inline]] inline FloatPack operator*(const FloatPack& a, const FloatPack& b) {
  return map_vectors([](Floats x, Floats y) { return x * y; }, a, b);
}
[[gnu::always_inline]] inline FloatPack operator/(const FloatPack& a, const FloatPack& b) {
  return map_vectors([](Floats x, Floats y) { return x / y; }, a, b);
}
[[gnu::always_inline]] inline void operator+=(FloatPack& a, const FloatPack& b) { a = a + b; }
[[gnu::always_inline]] inline FloatPack min(const FloatPack& a, const FloatPack& b) {
  return map_vectors([](Floats x, Floats y) { return xsimd::min(x, y); }, a, b);
}
[[gnu::always_inline]] inline FloatPack max(const FloatPack& a, const FloatPack& b) {
  return map_vectors([](Floats x, Floats y) { return xsimd::max(x, y); }, a, b);
}
/// a * b + c
[[gnu::always_inline]] inline FloatPack fma(const FloatPack& a, const FloatPack& b,
                                            const FloatPack& c) {
  return map_vectors([](Floats x, Floats y, Floats z) { return xsimd::fma(x, y, z); }, a, b, c);
}
/// a * b - c
[[gnu::always_inline]] inline FloatPack fms(const FloatPack& a, const FloatPack& b,
                                            const FloatPack& c) {
  return map_vectors([](Floats x, Floats y, Floats z) { return xsimd::fms(x, y, z); }, a, b, c);
}
/// c - a * b
[[gnu::always_inline]] inline FloatPack fnma(const FloatPack& a, const FloatPack& b,
                                             const FloatPack& c) {
  return map_vectors([](Floats x, Floats y, Floats z) { return xsimd::fnma(x, y, z); }, a, b, c);
}

/// total + the sum of the vectors of a * b
[[gnu::always_inline]] inline Floats add_products(const FloatPack& a, const FloatPack& b,
                                                  Floats total) {
#pragma GCC unroll 2
  for (std::size_t i = 0; i < kPackVectors; ++i) {
    total = xsimd::fma(a.vectors[i], b.vectors[i], total);
  }
  return total;
}

/// `value` in the lanes where a equals b, and 0 in the others.
[[gnu::always_inline]] inline FloatPack mask_equal(const FloatPack& a, const FloatPack& b,
                                                   const FloatPack& value) {
  return map_vectors(
      [](Floats x, Floats y, Floats z) { return xsimd::select(x == y, z, Floats(0.0F)); }, a, b,
      value);
}
[[gnu::always_inline]] inline bool is_zero(const FloatPack& a) {
  return xsimd::all(a.vectors[0] == 0.0F && a.vectors[kPackVectors - 1] == 0.0F);
}

constexpr float kLog2E = 1.44269504F;

/// 2^x for -125 <= x <= 126, with a relative error below 4e-6. It is exactly 1 at 0.
[[gnu::always_inline]] inline FloatPack compute_exp2(const FloatPack& x) {
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits, ready to shift into an exponent.
  constexpr float kRounder = 12582912.0F;
  const FloatPack shifted = x + kRounder;
  const FloatPack f = x - (shifted - kRounder);
  FloatPack value = fma(f, 9.5828e-3F, 5.59064e-2F);
  value = fma(f, value, 0.24024099F);
  value = fma(f, value, 0.69312419F);
  value = fma(f, value, 1.0F);
  const auto add_exponent = [](Floats mantissa, Floats exponent) {
    return xsimd::bitwise_cast<float>(xsimd::bitwise_cast<std::int32_t>(mantissa) +
                                      (xsimd::bitwise_cast<std::int32_t>(exponent) << 23));
  };
  return map_vectors(add_exponent, value, shifted);
}

/// e^x, saturating near 1e-35 and 1e35.
inline FloatPack compute_bounded_exp(const FloatPack& x) {
  return compute_exp2(min(max(x * kLog2E, -116.0F), 116.0F));
}

}  // namespace
}  // namespace difftree::detail
