#pragma once

#include <cstddef>

#include "kernels/dispatch.hpp"

namespace difftree::detail {

/// Linear bounds are carried through a network this many at a time, one in each column of a table.
inline constexpr std::size_t kSweepWidth = kMaxLanes;

/// One unit of a network, relaxed. A coefficient t > 0 passes through it as t * up_slope and adds
/// t * up_offset to the bound's constant; one below 0 takes the other pair.
struct SweepStep {
  const double* weights = nullptr;  ///< Of table rows [first, first + count).
  std::size_t first = 0;
  std::size_t count = 0;
  double up_slope = 0.0;
  double up_offset = 0.0;
  double down_slope = 0.0;
  double down_offset = 0.0;
};

/// Step i belongs to row `first_row` + i of the row-major `table`, and reads only earlier rows.
/// `constants` has one entry per column.
struct SweepKernels {
  /// Last step first: each propagates its row's coefficients to the rows that it reads.
  void (*backward)(const SweepStep* steps, std::size_t count, std::size_t first_row, double* table,
                   double* constants);
  /// First step first: each adds the rows that it reads to its own, and relaxes the sum.
  void (*forward)(const SweepStep* steps, std::size_t count, std::size_t first_row, double* table,
                  double* constants);

  template <Target>
  static const SweepKernels& on();
};

}  // namespace difftree::detail
