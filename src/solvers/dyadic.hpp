#pragma once

#include <cstdint>
#include <vector>

namespace difftree::detail {

/// An integer of any size times a power of two. Every double is one, and sums and products are
/// exact.
class Dyadic {
 public:
  Dyadic() = default;
  /// `value` must be finite.
  explicit Dyadic(double value);

  int sign() const { return limbs_.empty() ? 0 : negative_ ? -1 : 1; }
  /// The least e with |value| < 2^e, for a value other than 0.
  std::int64_t get_magnitude_exponent() const;
  Dyadic scale_by_power_of_two(std::int64_t exponent) const;

  Dyadic operator-() const;
  friend Dyadic operator+(const Dyadic& a, const Dyadic& b);
  friend Dyadic operator-(const Dyadic& a, const Dyadic& b) { return a + -b; }
  friend Dyadic operator*(const Dyadic& a, const Dyadic& b);
  /// a / b, which must itself be dyadic.
  friend Dyadic divide_exactly(const Dyadic& a, const Dyadic& b);
  /// a / b to within a few units in the last place, for b other than 0.
  friend double divide_approximately(const Dyadic& a, const Dyadic& b);

 private:
  void normalize();
  double get_mantissa() const;

  std::vector<std::uint64_t> limbs_;  // An odd integer, lowest limb first; empty for 0.
  std::int64_t exponent_ = 0;
  bool negative_ = false;
};

}  // namespace difftree::detail
