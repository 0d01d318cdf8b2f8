#pragma once

// The blocks of the study, other than the fits themselves.

#include <utility>

#include "base/random.hpp"
#include "difftree/certify.hpp"
#include "difftree/seminorms.hpp"
#include "difftree/study.hpp"

namespace difftree::detail {

inline constexpr double kRelativeTolerance = 1e-9;  ///< The tolerance of the checks.

/// The interval of x on which the study evaluates the models.
struct StudyRange {
  double lo = 0.0;  ///< One unit below the smallest x.
  double hi = 0.0;  ///< One unit above the largest.
  /// The power of ten that is nearest to a thirtieth of the range of x. Margins, perturbations and
  /// penalty weights are multiples of it; for a year of temperatures it is one degree.
  double unit = 1.0;

  explicit StudyRange(VectorView x);
  Bounds to_bounds() const { return {{lo}, {hi}, {}}; }
};

/// Bounds the round-off error of a prediction of `model` in `range`, if no sum inside it grows
/// faster with x than `slope_bound`.
double estimate_prediction_roundoff(const Model& model, const StudyRange& range,
                                    double slope_bound);

Dataset make_dataset(const StudyData& data);
Vector predict_points(const Model& model, VectorView x);
double compute_mean_squared_error(const Model& model, const StudyData& data);

inline void add_check(StudyBlock& block, bool holds, std::string text) {
  block.claims.push_back({holds ? Claim::Status::holds : Claim::Status::fails, std::move(text)});
}

inline void add_observation(StudyBlock& block, std::string text) {
  Claim& claim = block.claims.emplace_back();
  claim.status = Claim::Status::observed;
  claim.text = std::move(text);
}

/// The derivative and certificate of a network of one input, which the blocks check against
/// predictions.
struct NetworkAnalysis {
  const Model& model;
  StudyRange range;
  WeakDerivative derivative;
  Certificate certificate;

  NetworkAnalysis(const Model& network, const StudyRange& study_range, const Control& control);
  double compute_max_slope() const;
  double compute_roundoff() const {
    return estimate_prediction_roundoff(model, range, *certificate.spectral_bound);
  }
  Matrix compute_curve() const;
};

StudyBlock run_weak_derivative_block(const NetworkAnalysis& network);
StudyBlock run_lipschitz_block(const NetworkAnalysis& network, Random& random);
StudyBlock run_local_linear_block(const NetworkAnalysis& network, Random& random);
StudyBlock run_spectral_block(const NetworkAnalysis& network);

/// These two fit their model to `study.data`, and store it and its curve in `study`.
StudyBlock run_jump_block(Study& study, const StudyRange& range, const Control& control);
StudyBlock run_smoother_block(Study& study, const StudyRange& range, const Control& control);

StudyBlock run_transition_block();
StudyBlock run_graph_block();

}  // namespace difftree::detail
