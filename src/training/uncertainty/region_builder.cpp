#include "training/uncertainty/region_builder.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "geometry/data_domain/convex_cuts.hpp"
#include "geometry/data_domain/row_clusters.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/products.hpp"

namespace difftree::detail {
namespace {

// The fraction of training rows that would be supported if each were left out in turn.
constexpr double kSupportedRowFraction = 0.95;
// An error below this fraction of an output's standard deviation is always acceptable.
constexpr double kNegligibleError = 0.01;
// An error above this fraction is never acceptable, however noisy the rows are.
constexpr double kMaxAcceptableError = 0.15;
// In box widths. Long length scales would otherwise extrapolate to interactions that no row tested.
constexpr double kMinDistanceLimit = 0.25;

// A polytope with few faces has vertices well outside the smooth set that it approximates, so they
// are held to a looser limit than the extremes of the outputs, where most optima lie.
constexpr double kVertexRiskTolerance = 2.0;
constexpr double kVertexTargetRisk = 1.25;
constexpr double kExtremeRiskTolerance = 1.35;
constexpr double kExtremeTargetRisk = 1.05;
constexpr double kDisagreementRiskTolerance = 1.6;
constexpr double kDisagreementTargetRisk = 1.0;
constexpr std::size_t kDisagreementsPerRound = 12;
// Further rounds gain little: what remains is in the cluster's convex hull, and needs a split.
constexpr std::size_t kMaxDisagreementRounds = 10;
constexpr std::size_t kVertexFacesPerInput = 5;
constexpr std::size_t kMaxExtremeRounds = 40;
constexpr std::size_t kMaxExtremeOutputs = 6;

// The best of this many random vertices starts a local search for an extreme.
// With many inputs each costs far more pivots, and is no closer to an extreme than any other.
std::size_t count_start_vertices(std::size_t input_count) {
  return std::clamp<std::size_t>(9'408 / (input_count * input_count), 16, 192);
}

// The points at these fractions of the way from `start` to `end`.
Matrix interpolate_points(VectorView start, VectorView end, VectorView fractions) {
  Matrix points(fractions.size(), start.size());
  for (std::size_t i = 0; i < points.rows(); ++i) {
    add_scaled(points.row(i), 1 - fractions[i], start);
    add_scaled(points.row(i), fractions[i], end);
  }
  return points;
}

// The row of `values` at which sign * values(row, column) is largest.
std::size_t find_best_row(const Matrix& values, std::size_t column, double sign) {
  std::size_t best = 0;
  for (std::size_t i = 1; i < values.rows(); ++i) {
    if (sign * values(i, column) > sign * values(best, column)) best = i;
  }
  return best;
}

// The first fraction of the way from `start` to `end` at which the risk reaches `target_risk`.
double find_risk_crossing(const RiskFunction& risk, VectorView start, VectorView end,
                          double target_risk) {
  static constexpr std::array kFractions{0.0, 0.03, 0.07, 0.15, 0.28, 0.45, 0.7, 1.0};
  // The crossing is usually in the first batch.
  constexpr std::size_t kBatchSize = 4;
  Vector risks;
  for (std::size_t i = 0; i < kFractions.size(); ++i) {
    if (i == risks.size()) {
      const Vector batch = risk.evaluate(
          interpolate_points(start, end, VectorView(kFractions).subspan(i, kBatchSize)));
      risks.insert(risks.end(), batch.begin(), batch.end());
    }
    if (risks[i] < target_risk) continue;
    if (i == 0) return 0.0;
    return std::lerp(kFractions[i - 1], kFractions[i],
                     (target_risk - risks[i - 1]) / (risks[i] - risks[i - 1]));
  }
  return 1.0;
}

Matrix whiten_to_columns(const Matrix& factor, Matrix points) {
  for (std::size_t i = 0; i < points.rows(); ++i) solve_lower(factor, points.row(i));
  return MatrixView(points).transposed().copy();
}

}  // namespace

RiskFunction::RiskFunction(const ErrorEstimator& estimator)
    : estimator_(estimator),
      sample_columns_(MatrixView(estimator.sample_points()).transposed().copy()) {
  const Matrix errors = MatrixView(estimator.sample_squared_errors()).transposed().copy();
  for (std::size_t k = 0; k < errors.rows(); ++k) {
    max_squared_errors_.push_back(
        std::clamp(std::max(select_quantile(to_vector(errors.row(k)), kSupportedRowFraction),
                            estimator.noise_ratio() * estimator.signal_variances()[k]),
                   square(kNegligibleError), square(kMaxAcceptableError)));
  }
  Vector neighbor_distances(sample_columns_.cols());
  for (std::size_t i = 0; i < neighbor_distances.size(); ++i) {
    Vector distances = compute_squared_distances(estimator.sample_points().row(i));
    distances[i] = kInfinity;
    neighbor_distances[i] = std::ranges::min(distances);
  }
  max_squared_distance_ = std::max(square(kMinDistanceLimit),
                                   select_quantile(neighbor_distances, kSupportedRowFraction));
}

Vector RiskFunction::compute_squared_distances(VectorView point) const {
  const std::size_t n = sample_columns_.cols();
  Vector distances(n);
  kernels<CovarianceKernels>().compute_squared_distances(
      {sample_columns_.data(), point.size(), n, n}, point.data(), distances.data());
  return distances;
}

Vector RiskFunction::evaluate(const Matrix& points) const {
  const Matrix errors = estimator_.estimate_squared_errors(points);
  Vector risks(points.rows());
  for (std::size_t i = 0; i < risks.size(); ++i) {
    double ratio =
        std::ranges::min(compute_squared_distances(points.row(i))) / max_squared_distance_;
    for (std::size_t k = 0; k < errors.cols(); ++k) {
      ratio = std::max(ratio, errors(i, k) / max_squared_errors_[k]);
    }
    risks[i] = std::sqrt(ratio);
  }
  return risks;
}

RegionBuilder::RegionBuilder(const RiskFunction& risk, const RowIndices& cluster,
                             const HalfSpaces& cuts)
    : risk_(risk),
      hull_points_(MatrixView(risk.estimator().sample_points()).copy_rows(cluster)),
      factor_(compute_moments(risk.estimator().sample_points(), cluster).covariance),
      faces_{Matrix(0, hull_points_.cols()), {}} {
  // A typical distance by which a region extends beyond its cluster, in box widths.
  constexpr double kGrowthRadius = 0.02;
  const std::size_t q = hull_points_.cols();
  for (std::size_t j = 0; j < q; ++j) factor_(j, j) += square(kGrowthRadius);
  if (!cholesky(factor_)) factor_ = identity(q);
  whitened_columns_ = whiten_to_columns(factor_, hull_points_);
  program_.reset(Vector(q, -0.5), Vector(q, 0.5));
  for (std::size_t c = 0; c < cuts.h.size(); ++c) program_.add_at_most(cuts.G.row(c), cuts.h[c]);
  const Model& model = risk.estimator().model();
  if (model.get_network() == nullptr) {
    tree_search_.emplace(*model.get_tree(), risk.estimator().coordinates(),
                         std::min(model.output_count(), kMaxExtremeOutputs));
  }
}

HalfSpaces RegionBuilder::add_faces(Monitor& monitor) {
  const std::size_t q = hull_points_.cols();
  const std::size_t max_face_count = kVertexFacesPerInput * q + 4;
  // Ends after `max_idle_count` consecutive rounds that add no face.
  const auto run_rounds = [&](std::size_t max_round_count, int max_idle_count, const auto& cut) {
    int idle_count = 0;
    for (std::size_t round = 0; round < max_round_count && idle_count < max_idle_count; ++round) {
      monitor.check_cancellation();
      idle_count = cut() == 0 ? idle_count + 1 : 0;
    }
  };
  run_rounds(2 * max_face_count, 2, [&] {
    if (faces_.h.size() >= max_face_count) return std::size_t{0};
    return cut_points(sample_vertices(2 * q + 8), kVertexRiskTolerance, kVertexTargetRisk);
  });
  run_rounds(kMaxExtremeRounds, 1, [&] {
    return cut_points(find_extremes(), kExtremeRiskTolerance, kExtremeTargetRisk);
  });
  run_rounds(kMaxDisagreementRounds, 2, [&] {
    return cut_points(find_disagreements(kDisagreementsPerRound), kDisagreementRiskTolerance,
                      kDisagreementTargetRisk);
  });
  return list_essential_faces();
}

// An optimum under any costs and constraints tends to lie where the model overestimates, so these
// points bound the error of problems that are not known yet.
Matrix RegionBuilder::find_disagreements(std::size_t count) {
  const ErrorEstimator& estimator = risk_.estimator();
  const Matrix vertices = sample_vertices(count);
  const std::size_t output = random_.draw_index(estimator.model().output_count());
  const Matrix differences = estimator.predict_disagreement(vertices);
  Matrix maxima;
  for (std::size_t i = 0; i < vertices.rows(); ++i) {
    const double sign = differences(i, output) < 0 ? -1 : 1;
    maxima.append_row(ascend_output(to_vector(vertices.row(i)), output, sign, true));
  }
  return maxima;
}

Vector RegionBuilder::find_vertex(VectorView direction) {
  if (program_.maximize(direction) != LpStatus::optimal) return to_vector(hull_points_.row(0));
  return to_vector(program_.point());
}

Matrix RegionBuilder::sample_vertices(std::size_t count) {
  Matrix vertices;
  Vector direction(hull_points_.cols());
  for (std::size_t i = 0; i < count; ++i) {
    for (double& entry : direction) entry = random_.draw_normal();
    solve_lower_transposed(factor_, direction);
    vertices.append_row(find_vertex(direction));
  }
  return vertices;
}

// The Frank-Wolfe method, with a line search over fixed step sizes.
Vector RegionBuilder::ascend_output(Vector point, std::size_t output, double sign,
                                    bool is_relative) {
  constexpr int kMaxIterations = 12;
  // Far below the gap between kDisagreementRiskTolerance and kDisagreementTargetRisk.
  constexpr double kMinDisagreementGain = 0.03;
  static constexpr std::array kStepSizes{0.0, 0.02, 0.06, 0.15, 0.3, 0.5, 0.75, 1.0};
  const ErrorEstimator& estimator = risk_.estimator();
  for (int iteration = 0; iteration < kMaxIterations; ++iteration) {
    Vector gradient = estimator.compute_gradient(point, output);
    if (is_relative)
      add_scaled(gradient, -1.0, estimator.compute_reference_gradient(point, output));
    scale(gradient, sign);
    const Matrix steps = interpolate_points(point, find_vertex(gradient), kStepSizes);
    const Matrix values =
        is_relative ? estimator.predict_disagreement(steps) : estimator.predict_outputs(steps);
    const std::size_t best = find_best_row(values, output, sign);
    if (best == 0) break;
    point = to_vector(steps.row(best));
    const double gain = sign * (values(best, output) - values(0, output));
    if (is_relative && gain < kMinDisagreementGain * sign * values(best, output)) break;
  }
  return point;
}

Matrix RegionBuilder::find_extremes() {
  const ErrorEstimator& estimator = risk_.estimator();
  // A local search would miss the small leaves of a tree.
  if (tree_search_) {
    return tree_search_->find_extremes(
        program_, [&](VectorView point) { return contains_point(point); }, hull_points_.row(0));
  }
  const Matrix vertices = sample_vertices(count_start_vertices(hull_points_.cols()));
  const Matrix hull_outputs = estimator.predict_outputs(hull_points_);
  const Matrix vertex_outputs = estimator.predict_outputs(vertices);
  Matrix extremes;
  for (std::size_t k = 0; k < std::min(hull_outputs.cols(), kMaxExtremeOutputs); ++k) {
    for (const double sign : {-1.0, 1.0}) {
      Matrix optima;
      for (const VectorView start :
           {std::as_const(hull_points_).row(find_best_row(hull_outputs, k, sign)),
            vertices.row(find_best_row(vertex_outputs, k, sign)), vertices.row(0)}) {
        optima.append_row(ascend_output(to_vector(start), k, sign));
      }
      extremes.append_row(optima.row(find_best_row(estimator.predict_outputs(optima), k, sign)));
    }
  }
  return extremes;
}

bool RegionBuilder::contains_point(VectorView point) const {
  for (std::size_t face = 0; face < faces_.h.size(); ++face) {
    if (dot(faces_.G.row(face), point) > faces_.h[face] + kFaceMargin) return false;
  }
  return true;
}

std::size_t RegionBuilder::cut_points(const Matrix& points, double tolerance, double target_risk) {
  // Few, so that the face budget goes to the vertices of highest risk.
  constexpr std::size_t kMaxFacesPerBatch = 4;
  const Vector risks = risk_.evaluate(points);
  RowIndices order = list_weighted_rows(points.rows(), {});
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return risks[i]; });
  std::size_t added_count = 0;
  for (const std::size_t i : order) {
    if (risks[i] <= tolerance || added_count == kMaxFacesPerBatch) break;
    added_count += contains_point(points.row(i)) && cut_point(points.row(i), target_risk);
  }
  return added_count;
}

// Gilbert's algorithm, in whitened coordinates.
Vector RegionBuilder::project_onto_hull(VectorView point) const {
  constexpr int kIterations = 60;
  const std::size_t q = point.size();
  Vector target = to_vector(point), residual = target, step(q), projections;
  solve_lower(factor_, target);
  Vector nearest = to_vector(hull_points_.row(0));
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    for (std::size_t j = 0; j < q; ++j) residual[j] = point[j] - nearest[j];
    solve_lower(factor_, residual);
    project_columns(whitened_columns_, residual, projections);
    const std::size_t best = std::ranges::max_element(projections) - projections.begin();
    for (std::size_t j = 0; j < q; ++j) {
      step[j] = whitened_columns_(j, best) - target[j] + residual[j];
    }
    const double fraction = std::min(1.0, dot(residual, step) / (dot(step, step) + 1e-24));
    if (fraction <= 1e-9) break;
    scale(nearest, 1 - fraction);
    add_scaled(nearest, fraction, hull_points_.row(best));
  }
  return nearest;
}

// The face is normal to the shortest segment from the cluster's convex hull to the point, and
// crosses it where the risk reaches `target_risk`.
bool RegionBuilder::cut_point(VectorView point, double target_risk) {
  constexpr double kMinCutDepth = 1e-3;
  const Vector nearest = project_onto_hull(point);
  Vector normal = to_vector(point);
  add_scaled(normal, -1, nearest);
  cholesky_solve(factor_, normal);
  normalize_normal(normal);
  double offset = -kInfinity;
  for (std::size_t i = 0; i < hull_points_.rows(); ++i) {
    offset = std::max(offset, dot(normal, hull_points_.row(i)) + kFaceMargin);
  }
  const auto is_too_shallow = [&] { return dot(normal, point) < offset + kMinCutDepth; };
  if (is_too_shallow()) return false;
  offset = std::max(offset, std::lerp(dot(normal, nearest), dot(normal, point),
                                      find_risk_crossing(risk_, nearest, point, target_risk)));
  if (is_too_shallow()) return false;
  append_half_space(faces_, normal, offset);
  program_.add_at_most(normal, offset);
  return true;
}

HalfSpaces RegionBuilder::list_essential_faces() {
  HalfSpaces essential{Matrix(0, hull_points_.cols()), {}};
  const std::size_t first_row = program_.row_count() - faces_.h.size();
  for (std::size_t face = 0; face < faces_.h.size(); ++face) {
    program_.set_row_bounds(first_row + face, -kInfinity, kInfinity);
    program_.maximize(faces_.G.row(face));
    if (program_.bound() <= faces_.h[face]) continue;
    program_.set_row_bounds(first_row + face, -kInfinity, faces_.h[face]);
    append_half_space(essential, faces_.G.row(face), faces_.h[face]);
  }
  return essential;
}

}  // namespace difftree::detail
