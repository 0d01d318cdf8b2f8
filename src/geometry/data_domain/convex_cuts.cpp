#include "geometry/data_domain/convex_cuts.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/random.hpp"
#include "base/vectors.hpp"
#include "geometry/data_domain/linear_equalities.hpp"
#include "kernels/products.hpp"
#include "linalg/eigendecomposition.hpp"

namespace difftree::detail {
namespace {

// A cut that removes less of the box does not justify a row in every linear program.
constexpr double kMinCutVolume = 0.003;
constexpr std::size_t kMaxInputPairs = 128;
// The eigendecomposition costs the cube of this.
constexpr std::size_t kMaxInputsForPrincipalAxes = 200;

struct Cut {
  Vector normal;
  bool is_pairwise = false;
  double offset = -kInfinity;
  double volume = 0.0;  // A lower estimate of the fraction of the box beyond the offset.
};

struct InputCorrelation {
  Vector spreads;  // (q,), proportional to the standard deviations.
  Matrix matrix;   // (q, q), the lower triangle.

  // From a direction in standardised coordinates.
  Vector make_normal(Vector direction) const {
    for (std::size_t j = 0; j < direction.size(); ++j) direction[j] /= spreads[j];
    normalize_normal(direction);
    return direction;
  }
};

InputCorrelation compute_correlation(Matrix columns) {
  const std::size_t q = columns.rows(), n = columns.cols();
  InputCorrelation correlation{Vector(q), Matrix(q, q)};
  for (std::size_t j = 0; j < q; ++j) {
    const VectorSpan values = columns.row(j);
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / n;
    for (double& value : values) value -= mean;
    correlation.spreads[j] = std::max(norm(values), 1e-9);
    scale(values, 1 / correlation.spreads[j]);
  }
  kernels<ProductKernels>().add_row_products(columns.data(), n, q, columns.data(), n, q, n, true,
                                             correlation.matrix.data(), q);
  return correlation;
}

std::vector<Vector> list_principal_normals(const InputCorrelation& correlation) {
  std::vector<Vector> normals;
  if (correlation.spreads.size() > kMaxInputsForPrincipalAxes) return normals;
  const Matrix axes = decompose_symmetric(correlation.matrix).vectors;
  normals.reserve(axes.rows());
  for (std::size_t k = 0; k < axes.rows(); ++k) {
    normals.push_back(correlation.make_normal(to_vector(axes.row(k))));
  }
  return normals;
}

// The sum and the difference of each of the most correlated pairs of inputs.
std::vector<Vector> list_pairwise_normals(const InputCorrelation& correlation) {
  const std::size_t q = correlation.spreads.size();
  std::vector<std::tuple<double, std::size_t, std::size_t>> pairs;
  for (std::size_t i = 0; i < q; ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      pairs.emplace_back(-std::abs(correlation.matrix(i, j)), i, j);
    }
  }
  const std::size_t pair_count = std::min(pairs.size(), std::max(kMaxInputPairs, q));
  std::ranges::partial_sort(pairs, pairs.begin() + static_cast<std::ptrdiff_t>(pair_count));
  pairs.resize(pair_count);
  std::vector<Vector> normals;
  for (const auto& [strength, i, j] : pairs) {
    for (const double sign : {1.0, -1.0}) {
      Vector direction(q);
      direction[i] = 1;
      direction[j] = sign;
      normals.push_back(correlation.make_normal(std::move(direction)));
    }
  }
  return normals;
}

void add_opposite_cuts(std::vector<Cut>& cuts, std::vector<Vector> normals, bool is_pairwise) {
  for (Vector& normal : normals) {
    cuts.push_back({normal, is_pairwise});
    scale(normal, -1);
    cuts.push_back({std::move(normal), is_pairwise});
  }
}

void extend_offsets(std::vector<Cut>& cuts, const Matrix& columns) {
  Vector projections;
  for (Cut& cut : cuts) {
    project_columns(columns, cut.normal, projections);
    // Pairwise maxima vectorise, unlike a running maximum.
    for (std::size_t size = projections.size(); size > 1; size = (size + 1) / 2) {
      const double* upper = &projections[(size + 1) / 2];
      for (std::size_t i = 0; i < size / 2; ++i) {
        projections[i] = std::max(projections[i], upper[i]);
      }
    }
    cut.offset = std::max(cut.offset, projections[0] + kFaceMargin);
  }
}

// A cheap upper bound, which rejects nearly every cut of a space-filling design.
double bound_cut_volume(const Cut& cut) {
  double largest = 0.0, second = 0.0;
  for (const double entry : cut.normal) {
    second = std::max(second, std::min(largest, std::abs(entry)));
    largest = std::max(largest, std::abs(entry));
  }
  const double depth = 0.5 - cut.offset;
  if (depth <= 0) return 0.0;
  // The triangle that it removes from the square of its two main inputs, and the Gaussian tail
  // bound, which holds for sums of uniform variables.
  const double corner = second > 0 ? square(depth) / (2 * largest * second) : 1.0;
  return std::min(corner, std::exp(-6 * square(std::max(cut.offset, 0.0) / norm(cut.normal))));
}

// Measures each cut's volume by Monte Carlo, less two standard errors.
void remove_small_cuts(std::vector<Cut>& cuts, double min_volume) {
  constexpr double kPointsInSmallestCut = 60, kMaxPointCount = 4096;
  std::erase_if(cuts, [&](const Cut& cut) { return bound_cut_volume(cut) < min_volume; });
  if (cuts.empty()) return;
  const double point_count =
      std::floor(std::min(kMaxPointCount, kPointsInSmallestCut / min_volume));
  Matrix columns(cuts.front().normal.size(), static_cast<std::size_t>(point_count));
  Random random(0);
  for (double& value : columns.values()) value = random.draw_uniform() - 0.5;
  Vector projections;
  for (Cut& cut : cuts) {
    project_columns(columns, cut.normal, projections);
    const double removed =
        std::ranges::count_if(projections, [&](double value) { return value > cut.offset; });
    cut.volume = (removed - 2 * std::sqrt(removed * (1 - removed / point_count))) / point_count;
  }
  std::erase_if(cuts, [&](const Cut& cut) { return cut.volume < min_volume; });
}

// Appends the candidates by decreasing volume, except those parallel to an earlier cut.
void select_cuts(std::vector<Cut> candidates, std::size_t max_pairwise_count,
                 std::vector<Cut>& selected) {
  std::ranges::stable_sort(candidates, std::greater(), &Cut::volume);
  std::size_t pairwise_count = 0;
  for (Cut& cut : candidates) {
    const auto is_parallel = [&](const Cut& other) {
      return dot(cut.normal, other.normal) > 0.9999 * norm(cut.normal) * norm(other.normal);
    };
    if (cut.is_pairwise && pairwise_count == max_pairwise_count) continue;
    if (std::ranges::any_of(selected, is_parallel)) continue;
    pairwise_count += cut.is_pairwise ? 1 : 0;
    selected.push_back(std::move(cut));
  }
}

}  // namespace

void for_each_point_block(MatrixView X, const RowIndices& rows, const BoxCoordinates& coordinates,
                          const std::function<void(const Matrix&)>& visit) {
  constexpr std::size_t kBlockRows = 1000;
  for (std::size_t first = 0; first < rows.size(); first += kBlockRows) {
    const std::size_t count = std::min(kBlockRows, rows.size() - first);
    visit(coordinates.encode_rows(X, std::span(rows).subspan(first, count)));
  }
}

HalfSpaces find_convex_cuts(MatrixView X, const RowIndices& rows, const BoxCoordinates& coordinates,
                            const Matrix& sample) {
  const std::size_t q = sample.cols(), n = sample.rows();
  HalfSpaces half_spaces{Matrix(0, q), {}};
  if (q < 2) return half_spaces;
  const Matrix columns = MatrixView(sample).transposed().copy();
  const InputCorrelation correlation = compute_correlation(columns);
  std::vector<Vector> axes = n > q ? list_principal_normals(correlation) : std::vector<Vector>();
  std::vector<Cut> cuts;
  add_opposite_cuts(cuts, extract_linear_equalities(columns, coordinates.widths(), axes), false);
  const std::size_t equality_cut_count = cuts.size();

  if (n > q) {
    // The sum of the inputs is bounded if they are all but one of a mixture's fractions.
    normalize_normal(axes.emplace_back(coordinates.widths()));
    std::vector<Cut> candidates;
    add_opposite_cuts(candidates, std::move(axes), false);
    add_opposite_cuts(candidates, list_pairwise_normals(correlation), true);
    extend_offsets(candidates, columns);
    // n uniform points all miss a fraction v of the box with probability (1 - v)^n. Fitting a cut
    // to the points takes about q degrees of freedom.
    const double log_probability = std::log(kFalseCutProbability / candidates.size());
    remove_small_cuts(candidates, std::max(kMinCutVolume, -std::expm1(log_probability / (n - q))));
    select_cuts(std::move(candidates), 2 * q, cuts);
  }
  if (cuts.empty()) return half_spaces;

  // The other rows can only increase an offset, so only the selected cuts need to see them.
  for_each_point_block(X, rows, coordinates, [&](const Matrix& points) {
    extend_offsets(cuts, MatrixView(points).transposed().copy());
  });
  // One side of an equality may remove next to no volume, as below sum = 1, and must still hold.
  for (std::size_t c = 0; c < cuts.size(); ++c) {
    if (c < equality_cut_count || bound_cut_volume(cuts[c]) >= kMinCutVolume) {
      append_half_space(half_spaces, cuts[c].normal, cuts[c].offset);
    }
  }
  return half_spaces;
}

}  // namespace difftree::detail
