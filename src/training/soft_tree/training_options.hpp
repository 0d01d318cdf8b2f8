#pragma once

// The internal settings of soft-tree training, in standardised units. "Progress" is the fraction of
// the steps that have been taken.

namespace difftree::detail {

/// Automatic relevance determination: the precision increases as all the weights on one input
/// approach 0, which removes irrelevant inputs from a fit to noisy rows.
struct RelevancePrior {
  float min_precision;
  float gain;
  float min_variance;

  float compute_precision(float variance) const {
    return min_precision + gain / (variance + min_variance);
  }
};

/// The defaults are those of a single tree.
struct TrainingOptions {
  // Priors, which keep a tree with more parameters than rows from fitting their noise.

  RelevancePrior split_weights{2.5F, 0.65F, 0.02F};  ///< Towards 0, which widens the gates.
  RelevancePrior leaf_slopes{10, 1, 1e-4F};          ///< Towards the parent node's mean.
  float log_spread_precision = 20;  ///< Likewise, so that a leaf with few rows is not too narrow.
  float mixing_precision = 10;      ///< Likewise, for the correlations between outputs.
  float logit_precision = 0.03F;    ///< Towards 0, which keeps a pure leaf's logits finite.
  /// The split prior rises to its full weight at this progress. Earlier, it would flatten splits
  /// before they reduce the loss.
  double split_prior_ramp_end = 0.3;
  /// A classifier's split prior is multiplied by min(rows * this, max_classifier_prior_weight),
  /// because a label carries at most log(classes) nats, far fewer than a precise target.
  double classifier_prior_weight_per_row = 1.0 / 500;
  double max_classifier_prior_weight = 0.6;

  // The loss.

  /// The squared error's weight starts high, because the NLL alone can be reduced by raising a
  /// leaf's variance while its mean stays biased. It then decreases, because it rewards leaves
  /// whose errors cancel, and so overfits a small sample.
  double initial_mse_weight = 1.5;
  double small_sample_mse_weight = 0.18;
  double large_sample_mse_weight = 0.6;
  double mse_ramp_end = 0.6;
  /// At this row count, the final MSE weight and beta are halfway between their limits.
  double midpoint_row_count = 5000;
  /// On a small sample the NLL overfits with narrow, overlapping leaves that disagree. A beta below
  /// 1 makes them agree. It starts at this progress, after the modes of the targets have separated.
  double tempering_start = 0.4;
  double min_beta = 0.03;
  /// Tempering would merge true modes, so it fades out as the ratio of the leaves' MSE to the
  /// mean's MSE decreases from the first value to the second.
  double unimodal_error_ratio = 0.5;
  double multimodal_error_ratio = 0.3;
  /// The Jacobian term's precision includes this fraction of the MSE weight, so that it still
  /// matters when the error is small.
  double jacobian_mse_fraction = 0.5;
  /// Above about this many nats the Jacobian term grows logarithmically. Derivatives do not
  /// describe a discontinuity, and would otherwise flatten the gate that fits it.
  double jacobian_tolerance = 2;
  /// The minimum standard deviation of an output given the others, relative to its leaves' RMSE.
  /// Without it, the noise along the narrow direction of collinear outputs dominates the gradient.
  double min_conditional_spread = 0.15;

  // Adam's step sizes, relative to SoftTreeOptions::learning_rate, which is that of the splits.

  double leaf_rate = 10;  ///< Gamma amplifies the splits' steps, but not the leaves'.
  double spread_rate = 3;
  double warm_start_rate = 0.3;  ///< Multiplies all the rates when training resumes.
  double decay_start = 0.4;      ///< From this progress, the rates decrease linearly to 0.
};

/// Weaker priors, because averaging removes much of a member's variance but none of its bias.
inline constexpr TrainingOptions kForestMemberTraining{.split_weights = {1.3F, 0.13F, 0.02F},
                                                       .leaf_slopes = {0.9F, 0.045F, 1e-4F},
                                                       .log_spread_precision = 5,
                                                       .small_sample_mse_weight = 0.3};

/// A forest member that has overfitted is trained again with a single tree's TrainingOptions.
struct MemberRefitOptions {
  /// The increase of the log variance in calibration from which a member counts as overfitted.
  double min_log_alpha = 1.6;
  /// The second tree replaces the first below this ratio of validation RMSEs, which is about what
  /// averaging gains for overfitted members.
  double max_rmse_ratio = 0.85;
};

struct CalibrationOptions {
  /// Of a Gaussian prior on the logarithm of a regressor's factor, where that is below 1. Above 1
  /// there is none: a few large errors justify wider intervals, but a few small ones do not justify
  /// narrower intervals.
  double narrowing_precision = 10;
  /// A logit factor changes the predicted probabilities themselves, so it needs more evidence.
  double logit_precision = 40;
  /// Subtracted from the row count, to allow for the sampling error of an estimated variance.
  double row_count_correction = 0.5;
  bool fit_disagreement = false;  ///< False holds `disagreement_scale` at 1.
  /// The exponent on the leaves' densities, as in SoftBatch. At 1, a wide leaf of low probability
  /// can explain many rows, and a single tree's intervals cover too few. Much lower values merge
  /// modes.
  double beta = 1;
};

/// For the second stage, whose factors are far below 1 on precise data.
inline constexpr CalibrationOptions kTreeMixtureCalibration{
    .narrowing_precision = 3, .fit_disagreement = true, .beta = 0.7};
inline constexpr CalibrationOptions kForestMixtureCalibration{.narrowing_precision = 1,
                                                              .fit_disagreement = true};

}  // namespace difftree::detail
