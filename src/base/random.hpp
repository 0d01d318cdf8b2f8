#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <utility>

namespace difftree::detail {

/// Returns `seed` if it is set, else a value from std::random_device.
std::uint64_t resolve_seed(std::optional<std::uint64_t> seed);

/// The xoshiro256++ generator of Blackman and Vigna, with our own distributions because the
/// standard library's differ between implementations.
class Random {
 public:
  /// Give each parallel task its own `stream`, so that results do not depend on the thread count.
  explicit Random(std::uint64_t seed, std::uint64_t stream = 0);

  std::uint64_t draw_bits() {
    const std::uint64_t result = std::rotl(state_[0] + state_[3], 23) + state_[0];
    const std::uint64_t shifted = state_[1] << 17;
    state_[2] ^= state_[0];
    state_[3] ^= state_[1];
    state_[1] ^= state_[2];
    state_[0] ^= state_[3];
    state_[2] ^= shifted;
    state_[3] = std::rotl(state_[3], 45);
    return result;
  }
  /// In [0, 1).
  double draw_uniform() { return static_cast<double>(draw_bits() >> 11) * 0x1p-53; }
  double draw_uniform(double lo, double hi) { return lo + (hi - lo) * draw_uniform(); }
  double draw_normal();
  /// In [0, count). The bias is below count / 2^64.
  std::size_t draw_index(std::size_t count) {
    return static_cast<std::size_t>((static_cast<__uint128_t>(draw_bits()) * count) >> 64);
  }
  template <class Range>
  void shuffle(Range& values) {
    for (std::size_t i = values.size(); i > 1; --i) std::swap(values[i - 1], values[draw_index(i)]);
  }

 private:
  std::array<std::uint64_t, 4> state_{};
  std::optional<double> spare_normal_;
};

}  // namespace difftree::detail
