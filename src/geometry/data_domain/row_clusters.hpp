#pragma once

// Partitions of distinct points (n, q) in box coordinates. A cluster is a list of their indices.

#include <array>
#include <vector>

#include "geometry/data_domain/box_coordinates.hpp"

namespace difftree::detail {

/// Each region of a data domain is a binary variable in exports and a subproblem in `optimize`.
inline constexpr std::size_t kMaxClusterCount = 16;

struct ClusterMoments {
  Vector mean;        ///< (q,)
  Matrix covariance;  ///< (q, q), the lower triangle.
};
ClusterMoments compute_moments(const Matrix& points, const RowIndices& cluster);

/// Two-means clustering, started along the first principal axis. A half is empty if all points are
/// equal.
std::array<RowIndices, 2> bisect_cluster(const Matrix& points, const RowIndices& cluster);

struct Regime {
  RowIndices cluster;
  HalfSpaces faces;  ///< They exclude the middle half of each adjacent gap.
};

/// Splits the points at every significant gap in one input. The spaces between the levels of a
/// discrete input are not gaps. There is one regime if there is no gap.
std::vector<Regime> split_at_gaps(const Matrix& points);

/// Clusters whose polytopes have much less volume than one polytope around all points: regimes, the
/// lines and planes of a design that varies few inputs at a time, and pieces of curves and clouds.
/// A space-filling design or a factorial grid is one cluster.
std::vector<RowIndices> find_clusters(const Matrix& points);

}  // namespace difftree::detail
