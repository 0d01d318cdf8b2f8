#include "kernels/sweeps.hpp"

#include "kernels/targets/simd.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kVectors = kSweepWidth / Doubles::size;

bool is_inactive(const SweepStep& step) {
  return step.up_slope == 0 && step.down_slope == 0 && step.up_offset == 0 && step.down_offset == 0;
}

Doubles relax(const SweepStep& step, Doubles coefficients, double* constants) {
  const auto up = coefficients > Doubles(0.0);
  const Doubles offset = xsimd::select(up, Doubles(step.up_offset), Doubles(step.down_offset));
  xsimd::fma(coefficients, offset, Doubles::load_unaligned(constants)).store_unaligned(constants);
  return coefficients * xsimd::select(up, Doubles(step.up_slope), Doubles(step.down_slope));
}

void backward(const SweepStep* steps, std::size_t count, std::size_t first_row, double* table,
              double* constants) {
  for (std::size_t i = count; i-- > 0;) {
    const SweepStep step = steps[i];
    if (is_inactive(step)) continue;
    const double* step_row = table + (first_row + i) * kSweepWidth;
    Doubles relaxed[kVectors];
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      const std::size_t lane = v * Doubles::size;
      relaxed[v] = relax(step, Doubles::load_unaligned(step_row + lane), constants + lane);
    }
    double* row = table + step.first * kSweepWidth;
    for (std::size_t source = 0; source < step.count; ++source, row += kSweepWidth) {
      const Doubles weight(step.weights[source]);
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v) {
        double* entry = row + v * Doubles::size;
        xsimd::fma(weight, relaxed[v], Doubles::load_unaligned(entry)).store_unaligned(entry);
      }
    }
  }
}

void forward(const SweepStep* steps, std::size_t count, std::size_t first_row, double* table,
             double* constants) {
  for (std::size_t i = 0; i < count; ++i) {
    const SweepStep step = steps[i];
    double* step_row = table + (first_row + i) * kSweepWidth;
    Doubles sums[kVectors];
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      sums[v] = Doubles::load_unaligned(step_row + v * Doubles::size);
    }
    const double* row = table + step.first * kSweepWidth;
    const std::size_t sources = is_inactive(step) ? 0 : step.count;
    for (std::size_t source = 0; source < sources; ++source, row += kSweepWidth) {
      const Doubles weight(step.weights[source]);
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v) {
        sums[v] = xsimd::fma(weight, Doubles::load_unaligned(row + v * Doubles::size), sums[v]);
      }
    }
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      const std::size_t lane = v * Doubles::size;
      relax(step, sums[v], constants + lane).store_unaligned(step_row + lane);
    }
  }
}

}  // namespace

DIFFTREE_EXPORT_KERNELS(SweepKernels, backward, forward)

}  // namespace difftree::detail
