#include "training/oblique_tree/split_candidates.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/eigendecomposition.hpp"
#include "linalg/products.hpp"
#include "training/oblique_tree/whitening_transform.hpp"

namespace difftree::detail::crisp {
namespace {

// Draws an output with probability proportional to its squared error, and sets its `residuals`.
std::size_t draw_output(const Node& leaf, const ColumnMajorDataset& dataset, Random& random,
                        Vector& residuals) {
  std::size_t output = 0;
  double total_error = 0.0;
  for (std::size_t k = 0; k < dataset.problem().outputs; ++k) {
    Vector form = leaf.get_affine_form(k), candidate(dataset.size());
    form.resize(1 + dataset.problem().inputs);
    const std::vector<float> fitted = dataset.project(form);
    for (std::size_t i = 0; i < dataset.size(); ++i)
      candidate[i] = dataset.output(k)[i] - fitted[i];
    total_error += dot(candidate, candidate);
    if (random.draw_uniform() * total_error > dot(candidate, candidate)) continue;
    output = k;
    residuals = std::move(candidate);
  }
  return output;
}

std::size_t find_max_magnitude(VectorView values) {
  return std::ranges::max_element(values, {}, [](double v) { return std::abs(v); }) -
         values.begin();
}

// Three directions in whitened inputs z, for one output y with residuals r. The sum of y z points
// across a jump. The leading eigenvectors of the sum of r z z^T (Li's principal Hessian directions)
// have the greatest curvature.
Matrix estimate_split_directions(const Node& leaf, const ColumnMajorDataset& dataset,
                                 const WhiteningTransform& whitening, Random& random) {
  const std::size_t q = dataset.problem().inputs;
  Vector residuals;
  const float* y = dataset.output(draw_output(leaf, dataset, random, residuals));
  Matrix z(q, dataset.size()), weighted = z, directions(1, q);
  for (std::size_t j = 0; j < q; ++j) {
    Vector plane(1 + q);
    plane[1 + j] = 1.0;
    whitening.convert_to_original(plane);
    std::ranges::copy(dataset.project(plane), z.row(j).begin());
    std::ranges::transform(z.row(j), residuals, weighted.row(j).begin(), std::multiplies());
    directions(0, j) = std::inner_product(y, y + dataset.size(), z.row(j).begin(), 0.0);
  }
  SymmetricEigen hessian = decompose_symmetric(multiply(weighted, MatrixView(z).transposed()));
  while (directions.rows() < 3) {
    const std::size_t index = find_max_magnitude(hessian.values);
    hessian.values[index] = 0.0;
    directions.append_row(hessian.vectors.row(index));
  }
  return directions;
}

// Planes whose offsets are still to be chosen: across those directions, across the dominant axis of
// each, and across one random axis.
std::vector<Vector> list_candidate_planes(const Node& leaf, const ColumnMajorDataset& dataset,
                                          Random& random, Evaluator& evaluator) {
  const std::size_t q = dataset.problem().inputs;
  std::vector<Vector> planes;
  std::vector<std::size_t> axes{random.draw_index(q)};
  const auto add_planes = [&](const Node&, VectorView mean, Matrix& covariance) {
    const WhiteningTransform whitening(mean, covariance);
    const Matrix directions = estimate_split_directions(leaf, dataset, whitening, random);
    evaluator.add_work(4000 + 0.4 * dataset.size() * q * q + 20 * q * q * q);
    for (std::size_t d = 0; d < directions.rows(); ++d) {
      Vector& plane = planes.emplace_back(1 + q);
      std::ranges::copy(directions.row(d), plane.begin() + 1);
      whitening.convert_to_original(plane);
      const std::size_t axis = find_max_magnitude(VectorView(plane).subspan(1));
      if (std::ranges::count(axes, axis) == 0) axes.push_back(axis);
    }
  };
  if (q > 1) evaluator.visit_input_moments(leaf, dataset, add_planes);
  for (const std::size_t axis : axes) planes.emplace_back(1 + q)[1 + axis] = 1.0;
  return planes;
}

// Ascending, and infinite past the last edge.
using BinEdges = std::array<float, 16>;

// Quantiles of the first values, with a random shift.
BinEdges draw_bin_edges(const std::vector<float>& values, std::size_t bin_count, Random& random) {
  std::vector<float> sample(values.begin(),
                            values.begin() + std::min(values.size(), 3 * bin_count));
  std::ranges::sort(sample);
  BinEdges edges;
  edges.fill(std::numeric_limits<float>::infinity());
  const double shift = random.draw_uniform(0.7, 1.3);
  for (std::size_t b = 0; b + 1 < bin_count; ++b) {
    edges[b] = sample[static_cast<std::size_t>((b + shift) / bin_count * (sample.size() - 1))];
  }
  return edges;
}

// (bin_count, LeafSolver::size()): the moments of the rows in each bin.
Matrix compute_bin_moments(const Node& leaf, const ColumnMajorDataset& dataset,
                           const std::vector<float>& values, const BinEdges& edges,
                           std::size_t bin_count, Evaluator& evaluator) {
  RowList row_bins(values.size()), starts(bin_count + 1);
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint32_t bin = 0;
    for (std::uint32_t step = 8; step > 0; step /= 2) {
      bin += step * static_cast<std::uint32_t>(values[i] > edges[bin + step - 1]);
    }
    row_bins[i] = bin;
  }
  for (const std::uint32_t bin : row_bins) ++starts[bin + 1];
  for (std::size_t b = 0; b < bin_count; ++b) {
    starts[b + 1] = starts[b] + (starts[b + 1] + kMaxLanes - 1) / kMaxLanes * kMaxLanes;
  }
  RowList rows(starts[bin_count]), ends = starts;
  for (std::uint32_t i = 0; i < values.size(); ++i) rows[ends[row_bins[i]]++] = i;
  const ColumnMajorDataset binned(dataset, rows);
  Matrix sums(bin_count, evaluator.solver().size());
  for (std::size_t b = 0; b < bin_count; ++b) {
    std::fill(binned.weights() + ends[b], binned.weights() + starts[b + 1], 0.0F);
    evaluator.compute_block_moments(leaf, binned, starts[b] / kMaxLanes,
                                    (starts[b + 1] - starts[b]) / kMaxLanes, sums.row(b).data());
  }
  evaluator.add_work(1500 + values.size() * (5.0 + leaf.model.size()));
  return sums;
}

// Sets the plane's offset to the best bin edge, and returns the risk there, or infinity.
double scan_offsets(const Node& leaf, const ColumnMajorDataset& dataset, Vector& plane,
                    double score_noise, Random& random, Evaluator& evaluator) {
  const TreeProblem& problem = dataset.problem();
  const std::size_t bin_count = std::min<std::size_t>(problem.slopes > 3 ? 8 : 12, dataset.size());
  plane[0] = 0.0;
  const std::vector<float> values = dataset.project(plane);
  const BinEdges edges = draw_bin_edges(values, bin_count, random);
  const Matrix sums = compute_bin_moments(leaf, dataset, values, edges, bin_count, evaluator);
  LeafSolver& solver = evaluator.solver();
  Matrix above(bin_count + 1, solver.size());  // Row b sums the bins from b on.
  for (std::size_t b = bin_count; b-- > 1;) {
    std::ranges::transform(sums.row(b), above.row(b + 1), above.row(b).begin(), std::plus());
  }
  Vector below(solver.size());
  double best_risk = kInfinity;
  for (std::size_t b = 0; b + 1 < bin_count; ++b) {
    add_scaled(below, 1.0, sums.row(b));
    double risk = 0.0;
    for (const double* side : {below.data(), above.row(b + 1).data()}) {
      const double row_count = compute_effective_row_count(side);
      risk += problem.can_support_leaf(row_count)
                  ? solver.solve(side) * compute_leaf_optimism(problem, row_count)
                  : kInfinity;
    }
    risk *= 1 + score_noise * random.draw_uniform();
    if (risk < best_risk) {
      best_risk = risk;
      plane[0] = -edges[b];
    }
  }
  return best_risk;
}

// Moves a plane to halfway between the rows on its two sides. A row that lay on it would be routed
// by round-off, which differs between single and double precision.
void center_in_gap(const ColumnMajorDataset& dataset, Vector& plane) {
  const auto edge = static_cast<float>(-std::exchange(plane[0], 0.0));
  double below = -kInfinity, above = kInfinity;
  for (const double value : dataset.project(plane)) {
    below = std::max(below, value <= edge ? value : -kInfinity);
    above = std::min(above, value > edge ? value : kInfinity);
  }
  plane[0] = -0.5 * (below + above);
}

}  // namespace

Vector propose_split(const Node& leaf, const ColumnMajorDataset& dataset, double score_noise,
                     Random& random, Evaluator& evaluator) {
  const TreeProblem& problem = dataset.problem();
  if (!problem.can_support_leaf(leaf.row_count / 2)) return {};
  const ColumnMajorDataset sample = dataset.select_first(200 + 40 * problem.inputs);
  Vector best;
  double best_score = kInfinity;
  for (Vector& plane : list_candidate_planes(leaf, sample, random, evaluator)) {
    const double risk = scan_offsets(leaf, sample, plane, score_noise, random, evaluator);
    const double score = risk * std::exp(score_noise * random.draw_normal());
    if (score < best_score) {
      best_score = score;
      best = std::move(plane);
    }
  }
  if (!best.empty()) center_in_gap(sample, best);
  return best;
}

}  // namespace difftree::detail::crisp
