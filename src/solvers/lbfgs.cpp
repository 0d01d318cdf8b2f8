#include "solvers/lbfgs.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "solvers/bfgs_history.hpp"

namespace difftree::detail {
namespace {

constexpr double kSufficientDecrease = 1e-4;
constexpr int kMaxBacktracks = 20;

// The minimum of the parabola through the value, the slope and a rejected trial, clamped.
double shorten_step(double length, double slope, double increase) {
  const double vertex = -slope * length * length / (2 * (increase - slope * length));
  return std::isfinite(vertex) ? std::clamp(vertex, 0.1 * length, 0.5 * length) : 0.1 * length;
}

}  // namespace

LbfgsSummary minimize_lbfgs(const SmoothObjective& objective, VectorSpan x,
                            const LbfgsOptions& options) {
  const std::size_t n = x.size();
  Vector gradient(n), trial(n), trial_gradient(n), direction(n);
  LbfgsSummary summary{objective(x, gradient), 1, false};
  BfgsHistory history(options.memory);
  // Doubles while steps find no positive curvature, so that plateaus are crossed.
  double step_multiplier = 1.0;
  for (int stalled_count = 0; stalled_count < 2;) {
    direction = gradient;
    if (!history.empty()) {
      history.apply(direction,
                    [&](VectorSpan v) { scale(v, history.estimate_inverse_curvature()); });
    }
    const double slope = -dot(direction, gradient), max_component = max_abs(direction);
    if (!(slope < 0) || !std::isfinite(slope)) break;
    double length = step_multiplier * (history.empty() ? options.first_step / max_component : 1.0);
    length = std::min(length, options.max_step / max_component);
    double value = 0.0;
    int backtracks = 0;
    for (; backtracks < kMaxBacktracks; ++backtracks) {
      if (summary.evaluations >= options.max_evaluations) return summary;
      for (std::size_t j = 0; j < n; ++j) trial[j] = x[j] - length * direction[j];
      value = objective(trial, trial_gradient);
      ++summary.evaluations;
      if (value <= summary.value + kSufficientDecrease * length * slope) break;
      length = shorten_step(length, slope, value - summary.value);
    }
    if (backtracks == kMaxBacktracks) break;
    Vector step = trial, change = trial_gradient;
    add_scaled(step, -1.0, x);
    add_scaled(change, -1.0, gradient);
    const bool has_curvature = history.add_step(std::move(step), std::move(change));
    step_multiplier = has_curvature || backtracks > 0 ? 1.0 : 2 * step_multiplier;
    const bool is_stalled = summary.value - value <= options.tolerance * std::abs(value);
    stalled_count = is_stalled ? stalled_count + 1 : 0;
    summary.value = value;
    std::ranges::copy(trial, x.begin());
    gradient.swap(trial_gradient);
  }
  summary.converged = true;
  return summary;
}

}  // namespace difftree::detail
