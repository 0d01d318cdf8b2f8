#pragma once

// Structure search: adds a few units at a time, then replaces the least useful ones.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "base/random.hpp"
#include "training/network/trainer.hpp"

namespace difftree::detail {

struct GrowthOptions {
  std::vector<std::size_t> widths;  ///< The most units in each hidden layer.
  bool skip = true;
  std::size_t max_unit_count = SIZE_MAX;  ///< A further limit on their sum.
  /// Multiply-adds to spend on the trials of one stage.
  double stage_work = 0.0;
  /// The search stops at this mean squared error, which saves units and time.
  double sufficient_score = 0.0;

  /// The early stages determine the local minimum, and are cheap enough to try several times.
  double max_trials_per_stage = 8.0;
  /// Optimiser iterations after each change of structure. Later stages continue the optimisation.
  int stage_iterations = 4;
  /// Kinks are smoothed over softness_factor * sqrt(RMSE) standard deviations, up to max_softness.
  /// The error of a piecewise-affine fit is proportional to the squared distance between its kinks,
  /// so this is a fixed fraction of that distance.
  double softness_factor = 0.35;
  double max_softness = 0.15;
  /// A stage that lowers the score by this factor suggests true kinks, and is retried unsmoothed.
  /// Otherwise further units would be added only to compensate for the smoothing.
  double sharp_kink_gain = 20.0;
  /// Some features need several units before the score decreases.
  int max_failed_stage_count = 4;
  std::size_t max_failed_unit_count = 8;
  /// Replacing several units at once escapes local minima that a single replacement returns to.
  std::size_t max_replaced_unit_count = 3;
  /// Consecutive failed replacements; a larger network has more replacements to try.
  std::size_t max_failed_replacements_per_unit = 2;

  std::size_t count_units() const {
    return std::min(max_unit_count, std::reduce(widths.begin(), widths.end()));
  }
};

/// The steps of the search on one set of rows. Each updates the score of its state.
class NetworkGrower {
 public:
  /// Keeps references to all three.
  NetworkGrower(Trainer& trainer, const GrowthOptions& options, Random& random)
      : trainer_(trainer), options_(options), random_(random) {}

  /// The smallest network of this shape: with skip connections, an affine function.
  TrainingState create_initial_network();
  /// Adapts a network that was trained elsewhere, or on other rows.
  void warm_start(TrainingState& state);
  /// Adds units while the score decreases. Returns false if it stopped because the rows support no
  /// more units.
  bool grow(TrainingState& state);
  /// Replaces units until the trainer's work reaches `work_limit`, or too many attempts fail.
  void replace_units(TrainingState& state, double work_limit);
  /// Shrinks the bands in steps, unless they are learned, to prepare for training without them.
  void narrow_bands(TrainingState& state);

 private:
  double compute_softness(const TrainingState& state) const;
  bool is_score_sufficient(const TrainingState& state) const;
  void train(TrainingState& state, double softness, int iterations);
  void try_sharp_kinks(TrainingState& state);
  std::size_t count_new_units(const TrainingState& state) const;
  void add_units(TrainingState& state, std::size_t count);
  void run_growth_stage(TrainingState& state, std::size_t count);

  Trainer& trainer_;
  const GrowthOptions& options_;
  Random& random_;
  double last_trial_work_ = 1.0;
};

}  // namespace difftree::detail
