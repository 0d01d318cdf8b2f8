#pragma once

// Maximises the logarithm of expected improvement times the probability of each constraint.

#include <optional>

#include "base/vectors.hpp"
#include "sequential_design/problem_model.hpp"

namespace difftree::detail {

struct AcquisitionSettings {
  Box box;  ///< Bounds on the numeric coordinates.
  /// The objective to improve on, in model units. Without it, only feasibility counts.
  std::optional<double> threshold;
  double exploration = 1.0;             ///< Multiplies the objective's standard deviation.
  double constraint_exploration = 1.0;  ///< Multiplies those of the constraints.
};

struct ScoredPoint {
  Vector point;  ///< Empty if there is none.
  double score = -kInfinity;
};

class AcquisitionSearch {
 public:
  /// No result is a duplicate of one of `excluded`. The references must outlive this object.
  AcquisitionSearch(const DesignProblem& problem, const ProblemModel& model, const Points& excluded,
                    AcquisitionSettings settings, Monitor& monitor);

  /// Scores valid points, then searches locally from the best `start_count` of them.
  void search_candidates(const Points& candidates, std::size_t start_count);
  /// Searches locally from `start`, with its levels. `branch` tries both roundings of each integer
  /// input.
  void search_from(const Vector& start, bool branch);
  /// Searches from each point that differs from the best by one step in one integer input.
  void search_integer_neighbors();
  const ScoredPoint& best() const { return best_; }

 private:
  double compute_score(VectorView point, VectorSpan gradient = {}) const;
  double optimize_within(const Box& box, Vector& point) const;
  void minimize_predicted_objective(const Box& box, Vector& point) const;
  void update_best(Vector point);

  const DesignProblem& problem_;
  const ProblemModel& model_;
  const Points& excluded_;
  AcquisitionSettings settings_;
  Monitor& monitor_;
  ScoredPoint best_;
  mutable NormalEstimate estimate_;
};

}  // namespace difftree::detail
