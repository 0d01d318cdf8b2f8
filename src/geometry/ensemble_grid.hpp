#pragma once

// The grid into which the thresholds of a tree ensemble divide a box.

#include <span>
#include <vector>

#include "difftree/model.hpp"

namespace difftree::detail {

/// A numeric feature, or the indicators of one categorical input. Its bins are ascending closed
/// intervals that no threshold divides; the bin of a level holds just that level's index.
struct GridAxis {
  std::size_t feature = 0;      ///< For a categorical input, its first indicator.
  std::size_t level_count = 0;  ///< 0 for a numeric feature.
  bool is_integer = false;
  Vector lo;
  Vector hi;

  bool is_categorical() const { return level_count > 0; }
  std::size_t bin_count() const { return lo.size(); }
  std::size_t get_level(std::size_t bin) const { return static_cast<std::size_t>(lo[bin]); }
  /// The number of bins that a numeric split sends left.
  std::size_t count_left_bins(double threshold) const;
};

struct EnsembleGrid {
  std::vector<GridAxis> axes;
  std::vector<std::size_t> axis_indices;  ///< Of each feature.
};

/// The grid of the trees whose entry of `is_output_used` is set. `integers` is ascending. Bins
/// without an integer point, and levels that `box` excludes, are left out.
EnsembleGrid make_ensemble_grid(const TreeEnsemble& ensemble,
                                const std::vector<bool>& is_output_used, const Box& box,
                                std::span<const std::size_t> integers,
                                std::span<const IndicatorGroup> groups);

}  // namespace difftree::detail
