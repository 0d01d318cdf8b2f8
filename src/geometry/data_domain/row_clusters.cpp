#include "geometry/data_domain/row_clusters.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "base/vectors.hpp"
#include "geometry/data_domain/linear_equalities.hpp"
#include "kernels/products.hpp"
#include "linalg/cholesky.hpp"

namespace difftree::detail {
namespace {

// (q, cluster size), less the mean, which is stored in `mean`.
Matrix center_columns(const Matrix& points, const RowIndices& cluster, Vector& mean) {
  mean.assign(points.cols(), 0.0);
  for (const std::size_t i : cluster) add_scaled(mean, 1.0 / cluster.size(), points.row(i));
  Matrix columns(points.cols(), cluster.size());
  for (std::size_t i = 0; i < cluster.size(); ++i) {
    for (std::size_t j = 0; j < mean.size(); ++j) columns(j, i) = points(cluster[i], j) - mean[j];
  }
  return columns;
}

// (q, cluster size), each row ascending.
Matrix sort_columns(const Matrix& points, const RowIndices& cluster) {
  const Matrix members = MatrixView(points).copy_rows(cluster);
  Matrix columns = MatrixView(members).transposed().copy();
  for (std::size_t j = 0; j < columns.rows(); ++j) std::ranges::sort(columns.row(j));
  return columns;
}

// Values within this fraction of an input's range are one level, measured with error.
constexpr double kMaxLevelWidth = 0.04;

struct Gap {
  std::size_t input = 0;
  double lo = 0.0;
  double hi = 0.0;
};

// Whether ascending `values` sample an interval, as opposed to a few levels.
bool is_continuous(VectorView values) {
  constexpr std::size_t kMaxLevelCount = 5;
  std::size_t level_count = 0;
  for (auto level = values.begin(); level != values.end(); ++level_count) {
    level = std::upper_bound(level, values.end(), *level + kMaxLevelWidth / 4);
  }
  return level_count > kMaxLevelCount;
}

// The widest empty interval of one input with many points in an equally wide interval on each side.
std::optional<Gap> find_widest_gap(const Matrix& sorted_columns) {
  constexpr double kMinGapWidth = 0.1;
  constexpr std::size_t kMinNeighborCount = 10;
  // Each of the n spacings of n uniform values exceeds w with probability (1 - w)^n.
  const double min_width = std::max(
      kMinGapWidth,
      -std::expm1(std::log(kFalseCutProbability / sorted_columns.size()) / sorted_columns.cols()));
  std::optional<Gap> widest;
  for (std::size_t j = 0; j < sorted_columns.rows(); ++j) {
    const VectorView values = sorted_columns.row(j);
    for (auto next = values.begin() + 1; next < values.end(); ++next) {
      const double lo = next[-1], hi = *next, width = hi - lo;
      if (width <= (widest ? widest->hi - widest->lo : min_width)) continue;
      const VectorView below(std::lower_bound(values.begin(), next, lo - width), next);
      const VectorView above(next, std::upper_bound(next, values.end(), hi + width));
      if (std::min(below.size(), above.size()) >= kMinNeighborCount &&
          (is_continuous(below) || is_continuous(above))) {
        widest = Gap{j, lo, hi};
      }
    }
  }
  return widest;
}

// `sorted_columns` are those of all points.
std::vector<Regime> split_sorted_points_at_gaps(const Matrix& points,
                                                const Matrix& sorted_columns) {
  std::vector<Regime> regimes{{list_weighted_rows(points.rows(), {}), {Matrix(0, points.cols())}}};
  for (std::size_t r = 0; r < regimes.size() && regimes.size() < kMaxClusterCount;) {
    const auto gap = regimes.size() == 1
                         ? find_widest_gap(sorted_columns)
                         : find_widest_gap(sort_columns(points, regimes[r].cluster));
    if (!gap) {
      ++r;
      continue;
    }
    Regime& lower = regimes[r];
    Regime upper = lower;
    std::erase_if(lower.cluster, [&](std::size_t i) { return points(i, gap->input) > gap->lo; });
    std::erase_if(upper.cluster, [&](std::size_t i) { return points(i, gap->input) <= gap->lo; });
    const double margin = (gap->hi - gap->lo) / 4;
    Vector normal(points.cols());
    normal[gap->input] = 1;
    append_half_space(lower.faces, normal, gap->lo + margin);
    normal[gap->input] = -1;
    append_half_space(upper.faces, normal, margin - gap->hi);
    regimes.push_back(std::move(upper));
  }
  return regimes;
}

// The most frequent of the ascending `values`, if at least a third of them equal it.
std::optional<double> find_base_value(VectorView values) {
  VectorView longest;
  for (auto first = values.begin(); first != values.end();) {
    const VectorView run(
        first, std::find_if(first, values.end(), [&](double value) { return value != *first; }));
    if (run.size() > longest.size()) longest = run;
    first += std::ssize(run);
  }
  if (longest.size() < 3 || 3 * longest.size() < values.size()) return std::nullopt;
  return longest.front();
}

// If every point differs from a base case in few inputs: one cluster for each maximal set of inputs
// that vary together. Otherwise nothing.
std::vector<RowIndices> cluster_by_varied_inputs(const Matrix& points,
                                                 const Matrix& sorted_columns) {
  constexpr double kMinExpectedPointCount = 10;
  const std::size_t n = points.rows();
  std::vector<std::uint64_t> masks(n);
  int base_input_count = 0;
  // The points that would differ in all of these inputs if the inputs were independent.
  auto expected_count = static_cast<double>(n);
  for (std::size_t j = 0; j < points.cols(); ++j) {
    const std::optional<double> base = find_base_value(sorted_columns.row(j));
    if (!base) continue;
    for (std::size_t i = 0; i < n; ++i) masks[i] = 2 * masks[i] + (points(i, j) != *base);
    expected_count *= 1 - static_cast<double>(std::ranges::count(sorted_columns.row(j), *base)) / n;
    ++base_input_count;
  }
  const auto count_bits = [](std::uint64_t mask) { return std::popcount(mask); };
  std::vector<std::uint64_t> by_size = masks;
  std::ranges::stable_sort(by_size, std::greater(), count_bits);
  const int max_varied_count = count_bits(by_size.front());
  if (max_varied_count == base_input_count ||
      (2 * max_varied_count > base_input_count && expected_count < kMinExpectedPointCount)) {
    return {};
  }
  const auto is_subset = [](std::uint64_t mask, std::uint64_t other) {
    return (mask & ~other) == 0;
  };
  std::map<std::uint64_t, RowIndices> maximal_sets;
  for (const std::uint64_t mask : by_size) {
    const auto contains_mask = [&](const auto& entry) { return is_subset(mask, entry.first); };
    if (std::ranges::none_of(maximal_sets, contains_mask)) maximal_sets[mask];
  }
  // The base case and other shared points belong to several clusters. Adjacent sets share a
  // cluster if there are too many.
  std::vector<RowIndices> clusters(std::min(maximal_sets.size(), 2 * kMaxClusterCount));
  std::size_t set_index = 0;
  for (const auto& entry : maximal_sets) {
    RowIndices& cluster = clusters[set_index++ * clusters.size() / maximal_sets.size()];
    for (std::size_t i = 0; i < n; ++i) {
      if (is_subset(masks[i], entry.first)) cluster.push_back(i);
    }
  }
  return clusters;
}

// For a discrete input, the variance of a uniform spread over the largest distance between adjacent
// levels; with it a factorial grid has the moments of a uniform design. Otherwise nearly 0.
double compute_quantization_variance(VectorView sorted_values) {
  constexpr double kContinuousVariance = 1e-6;
  double max_spacing = 0.0, level_start = sorted_values.front();
  for (std::size_t i = 1; i < sorted_values.size(); ++i) {
    const double spacing = sorted_values[i] - sorted_values[i - 1];
    if (spacing > kMaxLevelWidth / 4) level_start = sorted_values[i];
    if (sorted_values[i] - level_start > kMaxLevelWidth) return kContinuousVariance;
    max_spacing = std::max(max_spacing, spacing);
  }
  return kContinuousVariance + square(max_spacing) / 12;
}

// The volume of the covariance ellipsoid, corrected for its bias in a small cluster and increased
// by two standard errors.
double estimate_cluster_volume(const Matrix& points, const RowIndices& cluster,
                               VectorView quantization_variances) {
  const std::size_t q = points.cols();
  const auto n = static_cast<double>(cluster.size());
  Matrix factor = compute_moments(points, cluster).covariance;
  for (std::size_t j = 0; j < q; ++j) factor(j, j) += quantization_variances[j];
  if (!cholesky(factor)) return kInfinity;
  double volume = std::exp(std::sqrt(2 * q / (n - q)));
  for (std::size_t j = 0; j < q; ++j) volume *= factor(j, j) * std::sqrt(n / (n - 2 - j));
  return volume;
}

struct VolumePartition {
  std::vector<RowIndices> clusters;
  double cost = 0.0;  // The clusters' total volume, times a penalty for each level of splits.
};

VolumePartition partition_by_volume(const Matrix& points, const RowIndices& cluster,
                                    std::size_t max_cluster_count,
                                    VectorView quantization_variances) {
  constexpr double kSplitPenalty = 1.4;
  const std::size_t min_size = points.cols() + 4;
  VolumePartition whole{{cluster}, kInfinity};
  if (cluster.size() < min_size) return whole;
  whole.cost = estimate_cluster_volume(points, cluster, quantization_variances);
  if (max_cluster_count < 2 || cluster.size() < 2 * min_size) return whole;
  VolumePartition split;
  for (const RowIndices& half : bisect_cluster(points, cluster)) {
    const VolumePartition part =
        partition_by_volume(points, half, max_cluster_count / 2, quantization_variances);
    split.clusters.insert(split.clusters.end(), part.clusters.begin(), part.clusters.end());
    split.cost += kSplitPenalty * part.cost;
    if (split.cost >= whole.cost) return whole;
  }
  return split;
}

}  // namespace

ClusterMoments compute_moments(const Matrix& points, const RowIndices& cluster) {
  const std::size_t q = points.cols(), n = cluster.size();
  ClusterMoments moments{{}, Matrix(q, q)};
  const Matrix columns = center_columns(points, cluster, moments.mean);
  kernels<ProductKernels>().add_row_products(columns.data(), n, q, columns.data(), n, q, n, true,
                                             moments.covariance.data(), q);
  scale(moments.covariance.values(), 1.0 / n);
  return moments;
}

std::array<RowIndices, 2> bisect_cluster(const Matrix& points, const RowIndices& cluster) {
  constexpr int kPowerIterations = 4, kLloydIterations = 4;
  const std::size_t q = points.cols(), n = cluster.size();
  Vector direction, projections(n);
  const Matrix columns = center_columns(points, cluster, direction);
  // Sets `direction` to the sum of the points weighted by `projections`, and projects along it.
  const auto update_direction = [&] {
    for (std::size_t j = 0; j < q; ++j) {
      direction[j] = kernels<ProductKernels>().dot(columns.row(j).data(), projections.data(), n);
    }
    normalize_normal(direction);
    project_columns(columns, direction, projections);
  };
  // Start from the direction of the point that is farthest from the mean.
  for (std::size_t j = 0; j < q; ++j) {
    for (std::size_t i = 0; i < n; ++i) projections[i] += square(columns(j, i));
  }
  MatrixView(columns).transposed().copy_row(
      std::ranges::max_element(projections) - projections.begin(), direction);
  project_columns(columns, direction, projections);
  for (int iteration = 0; iteration < kPowerIterations; ++iteration) update_direction();
  double threshold = 0.0;
  for (int iteration = 0; iteration < kLloydIterations; ++iteration) {
    double upper_count = 0.0;
    for (double& value : projections) upper_count += value = value > threshold ? 1.0 : 0.0;
    if (upper_count == 0 || upper_count == static_cast<double>(n)) return {cluster, {}};
    const Vector is_upper = projections;
    update_direction();
    // The projections sum to 0, which gives the lower half's mean from the upper half's sum.
    threshold = dot(is_upper, projections) * (1 / upper_count - 1 / (n - upper_count)) / 2;
  }
  std::array<RowIndices, 2> halves;
  for (std::size_t i = 0; i < n; ++i) halves[projections[i] > threshold].push_back(cluster[i]);
  return halves;
}

std::vector<Regime> split_at_gaps(const Matrix& points) {
  return split_sorted_points_at_gaps(points,
                                     sort_columns(points, list_weighted_rows(points.rows(), {})));
}

std::vector<RowIndices> find_clusters(const Matrix& points) {
  const Matrix sorted_columns = sort_columns(points, list_weighted_rows(points.rows(), {}));
  std::vector<RowIndices> clusters = cluster_by_varied_inputs(points, sorted_columns);
  if (!clusters.empty()) return clusters;
  Vector quantization_variances(points.cols());
  for (std::size_t j = 0; j < points.cols(); ++j) {
    quantization_variances[j] = compute_quantization_variance(sorted_columns.row(j));
  }
  const std::vector<Regime> regimes = split_sorted_points_at_gaps(points, sorted_columns);
  for (const Regime& regime : regimes) {
    const VolumePartition partition = partition_by_volume(
        points, regime.cluster, kMaxClusterCount / regimes.size(), quantization_variances);
    clusters.insert(clusters.end(), partition.clusters.begin(), partition.clusters.end());
  }
  return clusters;
}

}  // namespace difftree::detail
