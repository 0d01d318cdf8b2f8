#include "geometry/data_domain/data_domain.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/domain.hpp"
#include "difftree/features.hpp"
#include "geometry/data_domain/convex_cuts.hpp"
#include "geometry/data_domain/row_clusters.hpp"
#include "geometry/domain_tolerance.hpp"
#include "linalg/eigendecomposition.hpp"
#include "linalg/products.hpp"
#include "models/level_indices.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kCutSampleSize = 4096;
constexpr std::size_t kClusterSampleSize = 512;

// The largest entry of G x - h, or the first one that exceeds `limit`.
double compute_violation(const HalfSpaces& half_spaces, VectorView x, double limit) {
  double violation = -kInfinity;
  for (std::size_t face = 0; face < half_spaces.h.size() && violation <= limit; ++face) {
    violation = std::max(violation, dot(half_spaces.G.row(face), x) - half_spaces.h[face]);
  }
  return violation;
}

// The cluster's bounding box, and a slab along each principal axis on which the cluster is much
// thinner than that box. Faces that do not intersect the training box are omitted.
HalfSpaces enclose_cluster(const Matrix& points, const RowIndices& cluster) {
  const std::size_t q = points.cols();
  // A few times the mean spacing of the projections, so that most new rows fall inside.
  const double padding_fraction = std::min(5.0 / cluster.size(), 0.2);
  const Matrix members = MatrixView(points).copy_rows(cluster);
  const Matrix columns = MatrixView(members).transposed().copy();
  HalfSpaces faces{Matrix(0, q), {}};
  Vector projections;
  const auto add_slab = [&](Vector normal, double max_range) {
    normalize_normal(normal);
    project_columns(columns, normal, projections);
    const auto [lo, hi] = std::ranges::minmax(projections);
    for (const double extreme : {hi, -lo}) {
      const double offset = extreme + padding_fraction * (hi - lo) + kFaceMargin;
      if (offset < 0.5 && hi - lo < max_range) append_half_space(faces, normal, offset);
      scale(normal, -1);
    }
    return hi - lo;
  };
  Vector ranges(q);
  const Matrix input_axes = identity(q);
  for (std::size_t j = 0; j < q; ++j) ranges[j] = add_slab(to_vector(input_axes.row(j)), kInfinity);
  const Matrix axes = decompose_symmetric(compute_moments(points, cluster).covariance).vectors;
  for (std::size_t k = 0; k < q; ++k) {
    Vector normal = to_vector(axes.row(k));
    normalize_normal(normal);
    double box_range = 0.0;
    for (std::size_t j = 0; j < q; ++j) box_range += std::abs(normal[j]) * ranges[j];
    if (box_range > kFaceMargin) add_slab(std::move(normal), box_range / 2);
  }
  return faces;
}

void extend_nearest_region(std::vector<HalfSpaces>& regions, VectorView point) {
  const auto contains_point = [&](const HalfSpaces& region) {
    return compute_violation(region, point, 0.0) <= 0;
  };
  if (std::ranges::any_of(regions, contains_point)) return;
  HalfSpaces& nearest = *std::ranges::min_element(regions, {}, [&](const HalfSpaces& region) {
    return compute_violation(region, point, kInfinity);
  });
  for (std::size_t face = 0; face < nearest.h.size(); ++face) {
    nearest.h[face] = std::max(nearest.h[face], dot(nearest.G.row(face), point) + kFaceMargin);
  }
}

}  // namespace

DataDomain estimate_data_domain(MatrixView X, VectorView weights,
                                const BoxCoordinates& coordinates) {
  const std::size_t q = coordinates.dimension();
  const RowIndices rows = list_weighted_rows(X.rows(), weights);
  const Matrix sample =
      remove_replicates(coordinates.encode_rows(X, sample_rows(rows, kCutSampleSize)));
  std::vector<HalfSpaces> regions;
  if (q > 0 && q <= kMaxInputsForRegions) {
    const Matrix points =
        MatrixView(sample).slice_rows(0, std::min(sample.rows(), kClusterSampleSize)).copy();
    const std::vector<RowIndices> clusters = find_clusters(points);
    for (const RowIndices& cluster : clusters) {
      if (clusters.size() > 1) regions.push_back(enclose_cluster(points, cluster));
    }
  }
  return assemble_data_domain(find_convex_cuts(X, rows, coordinates, sample), std::move(regions), X,
                              rows, coordinates);
}

DataDomain assemble_data_domain(HalfSpaces cuts, std::vector<HalfSpaces> regions, MatrixView X,
                                const RowIndices& rows, const BoxCoordinates& coordinates) {
  const auto is_unbounded = [](const HalfSpaces& region) { return region.h.empty(); };
  if (std::ranges::any_of(regions, is_unbounded)) regions.clear();
  if (!regions.empty()) {
    for_each_point_block(X, rows, coordinates, [&](const Matrix& points) {
      for (std::size_t i = 0; i < points.rows(); ++i) extend_nearest_region(regions, points.row(i));
    });
  }
  if (regions.size() == 1) {
    append_half_spaces(cuts, regions.front());
    regions.clear();
  }
  for (HalfSpaces& region : regions) region = coordinates.decode_half_spaces(region);
  return {coordinates.decode_half_spaces(cuts), std::move(regions)};
}

}  // namespace difftree::detail

std::vector<std::uint8_t> difftree::in_domain(const Model& model, MatrixView X) {
  const InputSchema& inputs = model.inputs;
  detail::require(inputs.box.has_value(),
                  "in_domain requires a training box, and this imported model has none");
  detail::require(X.cols() == model.input_count(), "X has {} columns, but the model has {} inputs",
                  X.cols(), model.input_count());
  detail::require_finite("X", X, inputs.names);
  detail::check_level_indices(inputs, X);
  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  using detail::kDomainTolerance;
  std::vector<std::uint8_t> results(X.rows());
  Vector x(offsets.back());
  const auto contains_x = [&](const HalfSpaces& half_spaces) {
    return detail::compute_violation(half_spaces, x, kDomainTolerance) <= kDomainTolerance;
  };
  for (std::size_t i = 0; i < X.rows(); ++i) {
    std::ranges::fill(x, 0.0);
    bool is_inside = true;
    for (std::size_t j = 0; j < X.cols() && is_inside; ++j) {
      if (find_categorical(inputs, j) != nullptr) {
        x[offsets[j] + static_cast<std::size_t>(X(i, j))] = 1;
        continue;
      }
      const double value = x[offsets[j]] = X(i, j);
      const double tolerance = kDomainTolerance * (inputs.box->hi[j] - inputs.box->lo[j]);
      is_inside = inputs.box->lo[j] - tolerance <= value && value <= inputs.box->hi[j] + tolerance;
    }
    const std::vector<HalfSpaces>& regions = inputs.domain.regions;
    results[i] = is_inside && contains_x(inputs.domain.cuts) &&
                 (regions.empty() || std::ranges::any_of(regions, contains_x));
  }
  return results;
}
