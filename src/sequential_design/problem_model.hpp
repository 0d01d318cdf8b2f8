#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "sequential_design/design_problem.hpp"
#include "sequential_design/failure_classifier.hpp"
#include "sequential_design/response_model.hpp"

namespace difftree::detail {

/// The distributions of a problem's objective and constraints, given some of its runs. They are in
/// model units, which increase with the Criterion and have a spread of about 1 over those runs.
class ProblemModel {
 public:
  /// `runs` lists the runs to learn from, the most important first; at least one has succeeded.
  /// Length scales are relative to `box`. `problem` must outlive this object.
  ProblemModel(const DesignProblem& problem, std::span<const std::size_t> runs, const Box& box,
               Monitor& monitor);

  /// The constraints on outputs, then success if a run has failed. Each holds where it is <= 0.
  std::size_t constraint_count() const { return constraints_.size() + (classifier_ ? 1 : 0); }
  void predict_constraint(std::size_t index, VectorView point, bool with_gradients,
                          NormalEstimate& estimate) const;
  /// Requires an objective, as do the next two.
  void predict_objective(VectorView point, bool with_gradients, NormalEstimate& estimate) const;
  /// Converts from model units to the value of the Criterion.
  double decode_objective(double value) const;
  /// The largest noise of an output in the objective, relative to that output's spread.
  double compute_objective_noise() const;

  /// Null if none of the runs has a value of this output, or if the problem does not model it.
  const ResponseModel* find_response(std::size_t output) const;
  /// Conditions each output on its predicted mean at `points`.
  void add_pending_points(const Points& points);

 private:
  // A criterion that equals slope * y + offset for one output y is exactly normal in the latent
  // units of y. Any other is linearised over one standard deviation of each output.
  struct CriterionModel {
    const Criterion* criterion = nullptr;
    double slope = 0.0;  // 0 unless it is affine in one output.
    double offset = 0.0;
    double latent_bound = 0.0;
    double scale = 1.0;  // Of a linearised criterion.
  };

  CriterionModel make_criterion_model(const Criterion& criterion,
                                      std::span<const std::size_t> runs) const;
  void fit_response(std::size_t output, std::span<const std::size_t> runs, const Box& box,
                    Monitor& monitor);
  void predict_criterion(const CriterionModel& model, VectorView point, bool with_gradients,
                         NormalEstimate& estimate) const;
  void linearize_criterion(const CriterionModel& model, VectorView point,
                           NormalEstimate& estimate) const;

  const DesignProblem& problem_;
  std::vector<std::optional<ResponseModel>> responses_;  // One per output.
  CriterionModel objective_;
  std::vector<CriterionModel> constraints_;
  std::optional<FailureClassifier> classifier_;
};

/// The smallest box that contains `box` and the listed runs.
Box extend_box(Box box, const DesignProblem& problem, std::span<const std::size_t> runs);

}  // namespace difftree::detail
