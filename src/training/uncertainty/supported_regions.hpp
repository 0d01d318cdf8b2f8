#pragma once

#include <vector>

#include "training/uncertainty/region_builder.hpp"

namespace difftree::detail {

/// In box coordinates.
struct SupportedRegions {
  std::vector<HalfSpaces> regions;
  Matrix vertices;  ///< Of the regions, in random directions.
  Matrix extremes;  ///< The minimum and the maximum of each of the first few outputs.
};

/// Polytopes whose union, within `cuts`, approximates the points that have a risk of at most 1.
/// Each contains a cluster of the estimator's sample points. A cluster is split only if it spans a
/// gap between regimes or its convex hull contains points of high risk. If that leaves a tree
/// with an extreme of high risk, each region is confined to one leaf.
SupportedRegions find_supported_regions(const RiskFunction& risk, const HalfSpaces& cuts,
                                        Monitor& monitor);

/// The vertices and extremes of the box within `cuts`, with no regions.
SupportedRegions sample_boundary(const RiskFunction& risk, const HalfSpaces& cuts);

}  // namespace difftree::detail
