#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "base/vectors.hpp"

namespace difftree::detail {

/// The largest finite double for which the non-increasing predicate `is_left` holds; infinite if it
/// holds for all or for none.
template <class Predicate>
double find_largest_left_value(const Predicate& is_left) {
  constexpr double kMax = std::numeric_limits<double>::max();
  constexpr std::uint64_t kSign = std::uint64_t{1} << 63;
  // The ranks of doubles are integers in the same order.
  constexpr auto kMaxBits = std::bit_cast<std::uint64_t>(kMax);
  const auto from_rank = [](std::uint64_t rank) {
    return std::bit_cast<double>((rank & kSign) != 0 ? rank & ~kSign : ~rank);
  };
  if (is_left(kMax)) return kInfinity;
  if (!is_left(-kMax)) return -kInfinity;
  std::uint64_t left = ~(kMaxBits | kSign), right = kMaxBits | kSign;
  while (right - left > 1) {
    const std::uint64_t middle = left + (right - left) / 2;
    (is_left(from_rank(middle)) ? left : right) = middle;
  }
  return from_rank(left);
}

}  // namespace difftree::detail
