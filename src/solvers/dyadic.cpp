#include "solvers/dyadic.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace difftree::detail {
namespace {

using Limb = std::uint64_t;
using Wide = __uint128_t;
using Limbs = std::vector<Limb>;

// value * 2^bits in exactly `size` limbs.
Limbs shift_left(const Limbs& value, std::size_t bits, std::size_t size) {
  Limbs result(size, 0);
  for (std::size_t i = 0; i < value.size(); ++i) {
    const Wide moved = static_cast<Wide>(value[i]) << bits % 64;
    result[i + bits / 64] |= static_cast<Limb>(moved);
    result[i + bits / 64 + 1] |= static_cast<Limb>(moved >> 64U);
  }
  return result;
}

// target += factor * value * 2^(64 offset), modulo the size of `target`.
void add_multiple(Limbs& target, std::size_t offset, Limb factor, const Limbs& value) {
  Wide carry = 0;
  for (std::size_t i = 0; offset + i < target.size() && (i < value.size() || carry != 0); ++i) {
    carry += target[offset + i];
    if (i < value.size()) carry += static_cast<Wide>(factor) * value[i];
    target[offset + i] = static_cast<Limb>(carry);
    carry >>= 64U;
  }
}

// Two's complement.
void negate(Limbs& value) {
  bool carry = true;
  for (Limb& limb : value) {
    limb = ~limb + (carry ? 1 : 0);
    carry = carry && limb == 0;
  }
}

}  // namespace

Dyadic::Dyadic(double value) : negative_(value < 0) {
  int exponent = 0;
  limbs_ = {static_cast<Limb>(std::ldexp(std::frexp(std::abs(value), &exponent), 53))};
  exponent_ = exponent - 53;
  normalize();
}

void Dyadic::normalize() {
  const auto lowest = std::ranges::find_if(limbs_, [](Limb limb) { return limb != 0; });
  exponent_ += 64 * (lowest - limbs_.begin());
  limbs_.erase(limbs_.begin(), lowest);
  if (limbs_.empty()) return;
  if (const int zeros = std::countr_zero(limbs_[0]); zeros > 0) {
    exponent_ += zeros;
    for (std::size_t i = 0; i < limbs_.size(); ++i) {
      const Limb above = i + 1 < limbs_.size() ? limbs_[i + 1] : 0;
      limbs_[i] = limbs_[i] >> zeros | above << (64 - zeros);
    }
  }
  while (limbs_.back() == 0) limbs_.pop_back();
}

std::int64_t Dyadic::get_magnitude_exponent() const {
  return exponent_ + 64 * static_cast<std::int64_t>(limbs_.size()) -
         std::countl_zero(limbs_.back());
}

Dyadic Dyadic::scale_by_power_of_two(std::int64_t exponent) const {
  Dyadic result = *this;
  result.exponent_ += exponent;
  return result;
}

Dyadic Dyadic::operator-() const {
  Dyadic result = *this;
  result.negative_ = !negative_;
  return result;
}

Dyadic operator+(const Dyadic& a, const Dyadic& b) {
  if (a.sign() == 0) return b;
  if (b.sign() == 0) return a;
  Dyadic sum;
  sum.exponent_ = std::min(a.exponent_, b.exponent_);
  const auto size =
      static_cast<std::size_t>(std::max(a.get_magnitude_exponent(), b.get_magnitude_exponent()) -
                               sum.exponent_) /
          64 +
      3;
  const auto align_limbs = [&](const Dyadic& term) {
    Limbs limbs =
        shift_left(term.limbs_, static_cast<std::size_t>(term.exponent_ - sum.exponent_), size);
    if (term.negative_) negate(limbs);
    return limbs;
  };
  sum.limbs_ = align_limbs(a);
  add_multiple(sum.limbs_, 0, 1, align_limbs(b));
  sum.negative_ = sum.limbs_.back() >> 63U != 0;
  if (sum.negative_) negate(sum.limbs_);
  sum.normalize();
  return sum;
}

Dyadic operator*(const Dyadic& a, const Dyadic& b) {
  Dyadic product;
  if (a.sign() == 0 || b.sign() == 0) return product;
  product.limbs_.assign(a.limbs_.size() + b.limbs_.size(), 0);
  for (std::size_t i = 0; i < a.limbs_.size(); ++i) {
    add_multiple(product.limbs_, i, a.limbs_[i], b.limbs_);
  }
  product.exponent_ = a.exponent_ + b.exponent_;
  product.negative_ = a.negative_ != b.negative_;
  product.normalize();
  return product;
}

// An odd divisor has an inverse modulo 2^64, so the quotient is computed from the lowest limb.
Dyadic divide_exactly(const Dyadic& a, const Dyadic& b) {
  Dyadic quotient;
  if (a.sign() == 0) return quotient;
  Limb inverse = b.limbs_[0];  // Correct to 3 bits; each Newton step doubles that.
  for (int step = 0; step < 5; ++step) inverse *= 2 - b.limbs_[0] * inverse;
  Limbs remainder = a.limbs_;  // b * quotient - a
  remainder.resize(a.limbs_.size() - b.limbs_.size() + 1);
  negate(remainder);
  for (std::size_t i = 0; i < remainder.size(); ++i) {
    quotient.limbs_.push_back(-remainder[i] * inverse);
    add_multiple(remainder, i, quotient.limbs_.back(), b.limbs_);
  }
  quotient.exponent_ = a.exponent_ - b.exponent_;
  quotient.negative_ = a.negative_ != b.negative_;
  quotient.normalize();
  return quotient;
}

// value / 2^get_magnitude_exponent()
double Dyadic::get_mantissa() const {
  const double below = limbs_.size() > 1 ? static_cast<double>(limbs_[limbs_.size() - 2]) : 0.0;
  const double top = static_cast<double>(limbs_.back()) + 0x1p-64 * below;
  return sign() * std::ldexp(top, std::countl_zero(limbs_.back()) - 64);
}

double divide_approximately(const Dyadic& a, const Dyadic& b) {
  if (a.sign() == 0) return 0.0;
  const std::int64_t exponent = std::clamp<std::int64_t>(
      a.get_magnitude_exponent() - b.get_magnitude_exponent(), -2000, 2000);
  return std::ldexp(a.get_mantissa() / b.get_mantissa(), static_cast<int>(exponent));
}

}  // namespace difftree::detail
