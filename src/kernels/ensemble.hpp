#pragma once

// Routing many rows through a small axis-aligned tree, with the rows across 16-bit vector lanes.

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.hpp"

namespace difftree::detail {

/// The kernels take a multiple of this many rows: four vectors of the widest target.
inline constexpr std::size_t kBinnedRowMultiple = 128;

/// One split of a tree whose splits are listed in preorder and whose leaves are numbered from left
/// to right.
struct BinnedSplit {
  std::int32_t column;
  std::int16_t max_left_bin;
  std::int16_t first_leaf;        ///< Of the split's subtree.
  std::int16_t first_right_leaf;  ///< Of its right subtree.
};

struct EnsembleKernels {
  /// The leaf number of each row. `bins` is (columns, row_count). It evaluates every split for
  /// every row, without branches or gathers.
  void (*route_binned_rows)(const BinnedSplit* splits, std::size_t split_count,
                            const std::int16_t* bins, std::size_t row_count, std::int16_t* leaves);
  /// With more splits than this, following each row's path is faster than route_binned_rows.
  std::size_t max_split_count;

  template <Target>
  static const EnsembleKernels& on();
};

}  // namespace difftree::detail
