#include "base/random.hpp"

#include <cmath>
#include <random>

namespace difftree::detail {
namespace {

// SplitMix64, which turns similar seeds into unrelated states.
std::uint64_t advance_splitmix(std::uint64_t& state) {
  std::uint64_t z = state += 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

}  // namespace

std::uint64_t resolve_seed(std::optional<std::uint64_t> seed) {
  if (seed) return *seed;
  std::random_device entropy;
  return (std::uint64_t{entropy()} << 32) | entropy();
}

Random::Random(std::uint64_t seed, std::uint64_t stream) {
  std::uint64_t mixed = advance_splitmix(seed) + stream;
  mixed = advance_splitmix(mixed);
  for (std::uint64_t& word : state_) word = advance_splitmix(mixed);
}

// Marsaglia's polar method, which yields two draws at a time.
double Random::draw_normal() {
  if (spare_normal_) return *std::exchange(spare_normal_, std::nullopt);
  for (;;) {
    const double u = draw_uniform(-1, 1);
    const double v = draw_uniform(-1, 1);
    const double radius = u * u + v * v;
    if (radius >= 1 || radius == 0) continue;
    const double factor = std::sqrt(-2 * std::log(radius) / radius);
    spare_normal_ = v * factor;
    return u * factor;
  }
}

}  // namespace difftree::detail
