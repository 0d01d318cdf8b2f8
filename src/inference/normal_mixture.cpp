#include "inference/normal_mixture.hpp"

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

// Finds y in [lo, hi] whose tail has mass `tail`: Halley's method on the logarithm of the mass,
// which is nearly a parabola far out, with bisection whenever its steps do not shrink.
double solve_tail(const NormalMixtureView& mixture, double side, double tail, double lo, double hi,
                  double y) {
  constexpr int kMaxIterations = 4400;
  const auto compute_tail_mass = kernels<InferenceKernels>().compute_tail_mass;
  double last_step = kInfinity, step_before = kInfinity;
  for (int iteration = 0; lo < hi && iteration < kMaxIterations; ++iteration) {
    const TailMass at = compute_tail_mass(mixture, y, side);
    const double error = std::log(at.mass / tail);
    if (std::abs(error) <= 1e-12) break;
    (side * error > 0 ? hi : lo) = y;
    const double slope = at.slope / at.mass;
    const double halley_correction = 0.5 * error * (at.curvature / at.slope / slope - 1);
    double next = y - side * error / slope / (1 - std::clamp(halley_correction, -1.0, 0.5));
    if (next == y && std::isfinite(slope) && std::abs(error) < 1e-3) break;
    if (!(lo < next && next < hi && 2 * std::abs(next - y) < step_before)) next = lo / 2 + hi / 2;
    if (!(lo < next && next < hi)) break;
    step_before = last_step;
    last_step = std::abs(next - y);
    y = next;
  }
  return y;
}

double compute_standard_lower_quantile(double tail) {
  if (tail == 0) return -kInfinity;
  const double weights[kMaxLanes]{1.0}, means[kMaxLanes]{}, inverse_stds[kMaxLanes]{1.0};
  return solve_tail({weights, means, inverse_stds, 1}, 1.0, tail, -40.0, 0.0, 0.0);
}

}  // namespace

QuantileLevel::QuantileLevel(double level)
    : side(level <= 0.5 ? 1.0 : -1.0),
      tail(std::min(level, 1 - level)),
      standard(side * compute_standard_lower_quantile(tail)) {}

NormalMixture::NormalMixture(std::size_t capacity)
    : weights_(capacity + kMaxLanes),
      means_(weights_.size()),
      stds_(weights_.size()),
      inverse_stds_(weights_.size()) {}

void NormalMixture::finish() {
  for (Vector* values : {&weights_, &means_, &inverse_stds_}) {
    std::fill_n(values->data() + count_, kMaxLanes, 0.0);
  }
  mean_ = dot({weights_.data(), count_}, means_);
  double variance = 0.0;
  for (std::size_t c = 0; c < count_; ++c) {
    variance += weights_[c] * (square(stds_[c]) + square(means_[c] - mean_));
  }
  std_ = std::sqrt(variance);
}

NormalMixtureView NormalMixture::get_view() const {
  return {weights_.data(), means_.data(), inverse_stds_.data(), count_};
}

double NormalMixture::compute_cdf(double y) const {
  if (std::isinf(y)) return y > 0 ? 1.0 : 0.0;
  return std::min(kernels<InferenceKernels>().compute_tail_mass(get_view(), y, 1.0).mass, 1.0);
}

double NormalMixture::compute_quantile(const QuantileLevel& level) const {
  if (level.tail == 0) return level.standard;
  // The quantile lies between the minimum and the maximum of the components' quantiles.
  double lo = kInfinity, hi = -kInfinity;
  for (std::size_t c = 0; c < count_; ++c) {
    const double component_quantile = means_[c] + level.standard * stds_[c];
    lo = std::min(lo, component_quantile);
    hi = std::max(hi, component_quantile);
  }
  const double guess = std::clamp(mean_ + level.standard * std_, lo, hi);
  return solve_tail(get_view(), level.side, level.tail, lo, hi, guess);
}

}  // namespace difftree::detail
