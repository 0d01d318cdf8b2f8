#pragma once

// Arithmetic on short vectors. Long or repeated products belong in kernels/.

#include <cmath>
#include <limits>

#include "difftree/matrix.hpp"

namespace difftree::detail {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

/// Adds the products in order, starting from 0. Crisp routing is defined by this sum.
inline double dot(VectorView a, VectorView b) {
  double sum = 0.0;
  for (std::size_t j = 0; j < a.size(); ++j) sum += a[j] * b[j];
  return sum;
}

/// y += factor * x
inline void add_scaled(VectorSpan y, double factor, VectorView x) {
  for (std::size_t j = 0; j < y.size(); ++j) y[j] += factor * x[j];
}

inline void scale(VectorSpan x, double factor) {
  for (double& value : x) value *= factor;
}

inline double norm(VectorView x) { return std::sqrt(dot(x, x)); }

inline double max_abs(VectorView x) {
  double maximum = 0.0;
  for (const double value : x) maximum = std::abs(value) > maximum ? std::abs(value) : maximum;
  return maximum;
}

inline double square(double x) { return x * x; }

inline Vector to_vector(VectorView x) { return {x.begin(), x.end()}; }

}  // namespace difftree::detail
