#pragma once

// The value, derivatives and range of one operation of an expression. An operation with one operand
// ignores `right`.

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"
#include "difftree/problem.hpp"

namespace difftree::detail {

/// A closed interval. A side may be infinite.
struct ValueRange {
  double lo = -kInfinity;
  double hi = kInfinity;

  bool is_empty() const { return !(lo <= hi); }
  bool is_finite() const { return std::isfinite(hi - lo); }
  bool contains(double value) const { return lo <= value && value <= hi; }
  double width() const { return hi - lo; }
  double magnitude() const { return std::max(std::abs(lo), std::abs(hi)); }
  ValueRange intersect(ValueRange other) const {
    return {std::max(lo, other.lo), std::min(hi, other.hi)};
  }
};

inline constexpr ValueRange kEmptyRange{kInfinity, -kInfinity};

struct PartialDerivatives {
  double left = 0.0;
  double right = 0.0;
};

/// 0, 1 or 2.
int count_operands(Operation operation);

/// Not finite where the operation is undefined.
double apply_operation(Operation operation, double left, double right);

/// At a kink, those of one adjacent piece.
PartialDerivatives differentiate_operation(Operation operation, double left, double right);

/// Contains the value at every pair of operands where it is defined, rounded outwards. It is empty
/// if there is no such pair.
ValueRange bound_operation(Operation operation, ValueRange left, ValueRange right);

}  // namespace difftree::detail
