#include "geometry/ensemble_grid.hpp"

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

void add_level_bins(const Box& box, GridAxis& axis) {
  const VectorView lo = VectorView(box.lo).subspan(axis.feature, axis.level_count);
  const bool is_fixed = *std::ranges::max_element(lo) > 0;
  for (std::size_t level = 0; level < axis.level_count; ++level) {
    if (box.hi[axis.feature + level] < 1 || (is_fixed && lo[level] <= 0)) continue;
    axis.lo.push_back(static_cast<double>(level));
  }
  axis.hi = axis.lo;
}

void add_interval_bins(const Box& box, Vector thresholds, GridAxis& axis) {
  thresholds.push_back(box.hi[axis.feature]);
  std::ranges::sort(thresholds);
  double lo = box.lo[axis.feature];
  for (double hi : thresholds) {
    hi = std::min(hi, box.hi[axis.feature]);
    if (axis.is_integer) {
      lo = std::ceil(lo);
      hi = std::floor(hi);
    }
    if (hi < lo) continue;
    axis.lo.push_back(lo);
    axis.hi.push_back(hi);
    lo = std::nextafter(hi, kInfinity);
  }
}

}  // namespace

std::size_t GridAxis::count_left_bins(double threshold) const {
  return static_cast<std::size_t>(std::ranges::upper_bound(hi, threshold) - hi.begin());
}

EnsembleGrid make_ensemble_grid(const TreeEnsemble& ensemble,
                                const std::vector<bool>& is_output_used, const Box& box,
                                std::span<const std::size_t> integers,
                                std::span<const IndicatorGroup> groups) {
  std::vector<Vector> thresholds(box.lo.size());
  for (const AxisAlignedTree& tree : ensemble.trees) {
    if (!is_output_used[tree.output]) continue;
    for (std::size_t split = 0; split < tree.split_count(); ++split) {
      thresholds[tree.features[split]].push_back(tree.thresholds[split]);
    }
  }
  EnsembleGrid grid;
  while (grid.axis_indices.size() < box.lo.size()) {
    GridAxis axis{.feature = grid.axis_indices.size()};
    const auto group = std::ranges::find(groups, axis.feature, &IndicatorGroup::first);
    if (group != groups.end()) {
      axis.level_count = group->count;
      add_level_bins(box, axis);
    } else {
      axis.is_integer = std::ranges::binary_search(integers, axis.feature);
      add_interval_bins(box, std::move(thresholds[axis.feature]), axis);
    }
    grid.axis_indices.resize(axis.feature + std::max<std::size_t>(axis.level_count, 1),
                             grid.axes.size());
    grid.axes.push_back(std::move(axis));
  }
  return grid;
}

}  // namespace difftree::detail
