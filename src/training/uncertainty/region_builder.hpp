#pragma once

// One region of the data domain, in box coordinates, by cutting planes. The construction follows
// IRIS (Deits and Tedrake, Computing Large Convex Regions of Obstacle-Free Space through
// Semidefinite Programming), with the vertices of high risk as the obstacles.

#include "base/random.hpp"
#include "solvers/lp.hpp"
#include "training/uncertainty/error_estimator.hpp"
#include "training/uncertainty/tree_extremes.hpp"

namespace difftree::detail {

/// How far a point is from being supported by the training rows; the supported points have a risk
/// of at most 1. It is the larger of two ratios: the expected error over the error that the model
/// also has at its rows, and the distance from the nearest row over a limit.
class RiskFunction {
 public:
  explicit RiskFunction(const ErrorEstimator& estimator);

  /// (points,)
  Vector evaluate(const Matrix& points) const;
  const ErrorEstimator& estimator() const { return estimator_; }

 private:
  Vector compute_squared_distances(VectorView point) const;

  const ErrorEstimator& estimator_;
  Matrix sample_columns_;      ///< (q, n)
  Vector max_squared_errors_;  ///< (m,)
  double max_squared_distance_ = 0.0;
};

/// A polytope around one cluster of the estimator's sample points.
class RegionBuilder {
 public:
  /// The polytope starts as the box intersected with `cuts`.
  RegionBuilder(const RiskFunction& risk, const RowIndices& cluster, const HalfSpaces& cuts);

  /// Adds faces until the risk is acceptable at the vertices, at each output's extremes and where
  /// it differs most from the Gaussian process, or the face budget is spent. The faces contain the
  /// cluster. Returns those that are not redundant.
  HalfSpaces add_faces(Monitor& monitor);

  /// (count, q): vertices in random directions.
  Matrix sample_vertices(std::size_t count);
  /// (2 * outputs, q): the minimum and maximum of each of the first few outputs.
  /// They are global for a tree, and the best of several local ones for a network.
  Matrix find_extremes();
  /// (count, q): local maxima of the difference between an output and the posterior mean.
  Matrix find_disagreements(std::size_t count);

 private:
  /// Returns the number of faces added for the points whose risk exceeds `tolerance`.
  std::size_t cut_points(const Matrix& points, double tolerance, double target_risk);
  bool cut_point(VectorView point, double target_risk);
  Vector project_onto_hull(VectorView point) const;
  Vector find_vertex(VectorView direction);
  /// A local maximum of sign * output, less the posterior mean if `is_relative`.
  Vector ascend_output(Vector point, std::size_t output, double sign, bool is_relative = false);
  bool contains_point(VectorView point) const;
  HalfSpaces list_essential_faces();

  const RiskFunction& risk_;
  Matrix hull_points_;       ///< (n, q): the points that every face must contain.
  Matrix factor_;            ///< L, where L L^T is the cluster's regularised covariance.
  Matrix whitened_columns_;  ///< (q, n): L^-1 times each of hull_points_.
  LinearProgram program_;    ///< The rows of the cuts, then those of faces_.
  HalfSpaces faces_;
  std::optional<TreeExtremeSearch> tree_search_;  ///< Empty for a network.
  Random random_{0};
};

}  // namespace difftree::detail
