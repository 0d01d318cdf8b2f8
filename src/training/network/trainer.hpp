#pragma once

// Levenberg-Marquardt training of a network of fixed shape, with an estimated weight decay.

#include <optional>

#include "training/network/objective.hpp"

namespace difftree::detail {

/// Half-widths of smoothing bands, as distances in standardised inputs.
struct BandRange {
  double lo = 0.0;
  double hi = 0.0;
};

struct TrainerOptions {
  double hinge_ridge = 0.0;  ///< As in HingePenalty.
  /// For a C1 hinge model. Every band is then 1, and training sets its width through |w|.
  std::optional<BandRange> learned_bands;
  int max_iterations = 1'000;
  /// The mean squared error of the targets, if they are a teacher's. A fit that is much closer to
  /// them than this gains little from more work.
  double target_error = 0.0;
  /// After it, the search ends with the best network so far.
  Deadline deadline{std::nullopt};

  /// The degrees of freedom per parameter in generalised cross-validation; above 1 because the
  /// units were selected by search.
  double gcv_parameter_cost = 1.4;
  /// While the signal is still unfitted, the evidence rule treats it as noise and would shrink
  /// every weight to 0. This caps the precision of the prior on a weight.
  double max_prior_precision = 3.0;
  /// Multiplies the decay of the evidence rule, which leads to better local minima.
  double decay_factor = 2.5;
};

/// Rescales the hinges whose learned bands lie outside their range, preserving the slopes on both
/// sides. The band penalty is soft, so it allows small violations.
void clamp_bands(Net& net, const TrainerOptions& options);

/// A network in training, with its statistics and optimiser state.
struct TrainingState {
  Net net;
  double decay = 1e-2;
  double damping = 1e-3;
  double squared_error = 0.0;
  double effective_parameter_count = 0.0;  ///< The effective number of parameters.
  /// The generalised cross-validation estimate of the mean squared error.
  double score = 0.0;
  Matrix curvature;  ///< Of the objective, as of the last iteration or `update_score`.
};

class Trainer {
 public:
  /// Keeps a reference to `batches`.
  Trainer(const Batches& batches, const TrainerOptions& options, Monitor& monitor)
      : batches_(batches), options_(options), monitor_(monitor) {}

  const Batches& batches() const { return batches_; }
  Monitor& monitor() const { return monitor_; }
  bool learns_bands() const { return options_.learned_bands.has_value(); }
  bool is_deadline_exceeded() const { return options_.deadline.is_exceeded(); }
  /// The fraction of the full work that is worthwhile: the fit's RMSE divided by the total RMSE,
  /// which includes that of the targets. It is 0 after the deadline.
  double compute_effort(const TrainingState& state) const;
  /// As in NetworkObjective.
  double work() const { return work_; }
  void add_work(double work) { work_ += work; }

  /// Appends units to a hidden layer, and refits the output layer.
  void add_units(TrainingState& state, std::size_t layer, std::size_t count, double softness,
                 Random& random);
  /// Refits the output layer alone.
  void fit_output_layer(TrainingState& state);
  /// Optimises all weights. Unless bands are learned, each unit is smoothed over `softness` times
  /// the standard deviation of its pre-activation, which avoids the poor local minima of sharp
  /// kinks.
  void optimize_weights(TrainingState& state, double softness, int iterations);
  /// Updates the score, and the decay by MacKay's evidence rule.
  void update_score(TrainingState& state);
  /// The same directly after `optimize_weights`, from the curvature of its last iteration.
  void update_score_from_curvature(TrainingState& state);

  Penalty make_penalty(const TrainingState& state) const;

 private:
  void limit_decay(TrainingState& state) const;

  const Batches& batches_;
  TrainerOptions options_;
  Monitor& monitor_;
  double work_ = 0.0;
};

}  // namespace difftree::detail
