#pragma once

// Whether strict linear inequalities have a solution in a box, decided without round-off.

#include <vector>

#include "base/monitor.hpp"
#include "difftree/matrix.hpp"
#include "solvers/dyadic.hpp"

namespace difftree::detail {

/// A tableau row: n coefficients, then the constant.
using DyadicRow = std::vector<Dyadic>;

struct ExactInterior {
  enum class Status { empty, found, timeout };
  Status status = Status::empty;
  Vector point;  ///< If found: a solution strictly inside the box, rounded to doubles.
};

/// Searches for u with 0 <= u <= widths (all positive) at which every form is positive.
ExactInterior find_exact_interior(std::vector<DyadicRow> forms, const std::vector<Dyadic>& widths,
                                  const Deadline& deadline, Monitor& monitor);

}  // namespace difftree::detail
