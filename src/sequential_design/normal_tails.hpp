#pragma once

// Logarithms of integrals of the standard normal density that stay accurate far into its tail.

#include <cmath>
#include <numbers>

namespace difftree::detail {

struct LogIntegral {
  double value = 0.0;
  double slope = 0.0;  ///< The derivative by z.
};

inline constexpr double kLogSqrtTwoPi = 0.9189385332046727;
/// Below this, the leading terms of the asymptotic series replace erfc.
inline constexpr double kAsymptoticTailStart = -25.0;

/// log P(Z <= z)
inline LogIntegral compute_log_probability(double z) {
  const double log_density = -z * z / 2 - kLogSqrtTwoPi;
  if (z < kAsymptoticTailStart) return {log_density - std::log(-z) - 1 / (z * z), -z - 1 / z};
  const double probability = std::erfc(-z / std::numbers::sqrt2) / 2;
  return {std::log(probability), std::exp(log_density) / probability};
}

/// log E[max(z - Z, 0)]
inline LogIntegral compute_log_improvement(double z) {
  const double log_density = -z * z / 2 - kLogSqrtTwoPi;
  if (z < kAsymptoticTailStart) return {log_density - 2 * std::log(-z) - 3 / (z * z), -z - 2 / z};
  const double probability = std::erfc(-z / std::numbers::sqrt2) / 2;
  const double improvement = std::exp(log_density) + z * probability;
  return {std::log(improvement), probability / improvement};
}

}  // namespace difftree::detail
