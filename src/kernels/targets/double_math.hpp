#pragma once

// Double-precision functions that several kernels share.

#include <cstdint>
#include <numbers>

#include "kernels/targets/simd.hpp"

namespace difftree::detail {
namespace {

// exp(x) for -708 <= x <= 0, within 2 ulp. Unlike xsimd's, it needs no division.
[[gnu::always_inline]] inline Doubles compute_exp(Doubles x) {
  // Adding this rounds to an integer, and leaves the biased exponent in the low bits.
  const Doubles rounder(0x1.8p52 + 1023);
  const Doubles shifted = xsimd::fma(x, Doubles(std::numbers::log2e), rounder);
  const Doubles power = shifted - rounder;
  Doubles r = xsimd::fma(power, Doubles(-0x1.62e42fee00000p-1), x);
  r = xsimd::fma(power, Doubles(-0x1.a39ef35793c76p-33), r);
  // Taylor's series on |r| <= log(2) / 2, as its even and odd halves to shorten the chain.
  const Doubles r2 = r * r;
  Doubles even(1.0 / 479001600), odd(1.0 / 39916800);
  even = xsimd::fma(even, r2, Doubles(1.0 / 3628800));
  odd = xsimd::fma(odd, r2, Doubles(1.0 / 362880));
  even = xsimd::fma(even, r2, Doubles(1.0 / 40320));
  odd = xsimd::fma(odd, r2, Doubles(1.0 / 5040));
  even = xsimd::fma(even, r2, Doubles(1.0 / 720));
  odd = xsimd::fma(odd, r2, Doubles(1.0 / 120));
  even = xsimd::fma(even, r2, Doubles(1.0 / 24));
  odd = xsimd::fma(odd, r2, Doubles(1.0 / 6));
  even = xsimd::fma(even, r2, Doubles(0.5));
  odd = xsimd::fma(odd, r2, Doubles(1.0));
  const Doubles series = xsimd::fma(xsimd::fma(even, r, odd), r, Doubles(1.0));
  return series * xsimd::bitwise_cast<double>(xsimd::bitwise_cast<std::uint64_t>(shifted) << 52);
}

}  // namespace
}  // namespace difftree::detail
