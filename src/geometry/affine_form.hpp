#pragma once

// Dense affine functions of the inputs, and their ranges over a box.

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"
#include "difftree/bounds.hpp"

namespace difftree::detail {

/// slope . x + offset
struct AffineForm {
  Vector slope;
  double offset = 0.0;

  double operator()(VectorView x) const { return dot(slope, x) + offset; }
};

/// The largest value of slope . x in the box.
inline double maximize_over_box(VectorView slope, const Box& box) {
  double sum = 0.0;
  for (std::size_t j = 0; j < slope.size(); ++j) {
    sum += std::max(slope[j] * box.lo[j], slope[j] * box.hi[j]);
  }
  return sum;
}

/// The maximum minus the minimum of slope . x in the box.
inline double compute_range_width(VectorView slope, const Box& box) {
  double sum = 0.0;
  for (std::size_t j = 0; j < slope.size(); ++j) {
    sum += std::abs(slope[j]) * (box.hi[j] - box.lo[j]);
  }
  return sum;
}

/// The sum of the absolute terms of slope . x, to which its round-off is proportional.
inline double compute_term_magnitude(VectorView slope, VectorView x) {
  double sum = 0.0;
  for (std::size_t j = 0; j < slope.size(); ++j) sum += std::abs(slope[j] * x[j]);
  return sum;
}

/// The maximum of that sum over the box.
inline double compute_term_magnitude(VectorView slope, const Box& box) {
  double sum = 0.0;
  for (std::size_t j = 0; j < slope.size(); ++j) {
    sum += std::abs(slope[j]) * std::max(std::abs(box.lo[j]), std::abs(box.hi[j]));
  }
  return sum;
}

}  // namespace difftree::detail
