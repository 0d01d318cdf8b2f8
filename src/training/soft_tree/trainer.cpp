#include "training/soft_tree/trainer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "training/soft_tree/centring.hpp"
#include "training/soft_tree/objective.hpp"
#include "training/soft_tree/priors.hpp"

namespace difftree::detail {
namespace {

// The priors and the centres change slowly, and cost as much as a small batch.
constexpr std::size_t kStepsPerPrior = 4;
constexpr std::size_t kStepsPerCentring = 100;
// Later, the interval between updates of the centres is the step count so far divided by this.
constexpr std::size_t kCentringDivisor = 6;
constexpr double kStepsInErrorAverage = 20;

// Parameters times blocks between progress reports: about a millisecond.
constexpr std::size_t kWorkPerReport = 1'000'000;

// The initial length of an epoch on large data, unless `min_steps_per_epoch` implies more.
constexpr std::int64_t kInitialRowsPerEpoch = 4096;
// With fewer rows in the epochs before the decay, two measured errors differ mostly by chance.
constexpr double kMinRowsBeforeDecay = 75'000;

// 0 up to `from`, 1 from `to` on, and linear between them.
double compute_ramp(double x, double from, double to) {
  return std::clamp((x - from) / (to - from), 0.0, 1.0);
}

// Partitions the blocks into batches of equal size, in a new order on every pass.
class BatchSampler {
 public:
  BatchSampler(const PackedRows& rows, Random& random)
      : random_(random),
        order_(rows.block_count()),
        count_((order_.size() + rows.blocks_per_batch() - 1) / rows.blocks_per_batch()) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  /// The number of batches in one pass.
  std::size_t count() const { return count_; }

  std::span<const std::uint32_t> draw_batch() {
    if (index_ == 0 && count_ > 1) random_.shuffle(order_);
    const std::size_t first = index_ * order_.size() / count_;
    const std::size_t end = (index_ + 1) * order_.size() / count_;
    index_ = (index_ + 1) % count_;
    return std::span(order_).subspan(first, end - first);
  }

 private:
  Random& random_;
  std::vector<std::uint32_t> order_;
  std::size_t count_;
  std::size_t index_ = 0;
};

class Trainer {
 public:
  Trainer(FlatTree& tree, const PackedRows& rows, const Model& model, double jacobian_weight,
          const TrainingOptions& options, Random& random)
      : tree_(tree),
        rows_(rows),
        options_(options),
        random_(random),
        objective_(tree.layout, rows),
        priors_(tree.layout, rows.effective_size(), options),
        centring_(tree.layout),
        adam_(tree.layout.size),
        batches_(rows, random),
        errors_(tree.layout.categorical ? 0 : tree.layout.outputs),
        small_sample_factor_(1 / (1 + rows.effective_size() / options.midpoint_row_count)) {
    const SoftLayout& layout = tree.layout;
    objective_.correlated = false;
    set_rates(0, layout.splits, 1, true);
    for (std::size_t i = layout.spread_row; i < layout.mixing_row; ++i) {
      frozen_variance_ = std::max(frozen_variance_, std::exp(2.0 * tree.values[i]));
    }
    for (std::size_t k = 0; k < layout.outputs; ++k) {
      const bool affine = layout.affine && model.get_soft_ensemble().affine_outputs[k];
      set_rates(tree.get_leaf_index(k), layout.leaves, options.leaf_rate, affine);
      objective_.slope_weights[k] = affine ? jacobian_weight * options_.jacobian_tolerance : 0.0;
    }
  }

  std::size_t batches_per_pass() const { return batches_.count(); }
  /// Those of the latest step.
  std::span<const float> get_squared_errors() const { return objective_.get_squared_errors(); }

  void unfreeze_covariances() {
    const SoftLayout& layout = tree_.layout;
    if (layout.categorical) return;
    const std::size_t m = layout.outputs;
    set_rates(layout.spread_row, m * layout.leaves, options_.spread_rate, false);
    set_rates(layout.mixing_row, m * (m - 1) / 2 * layout.leaves, 1, false);
    objective_.correlated = true;
    frozen_variance_ = kInfinity;
  }

  // `progress` is the completed fraction of training. Returns the number of blocks in the batch.
  std::size_t step(double learning_rate, double progress) {
    if (steps_ == next_centring_step_) {
      centring_.update(tree_, rows_, random_);
      next_centring_step_ += std::max(kStepsPerCentring, steps_ / kCentringDivisor);
    }
    if (steps_ % kStepsPerPrior == 0) priors_.update(tree_, progress);
    const std::span<const std::uint32_t> blocks = batches_.draw_batch();
    const double row_weight = static_cast<double>(batches_.count()) / rows_.size();
    AlignedFloats& gradient = objective_.compute_gradient(tree_, blocks, row_weight);
    priors_.add_to(gradient);
    centring_.to_centred_coordinates(tree_, gradient);
    adam_.step(learning_rate, gradient, tree_.values);
    centring_.to_original_coordinates(tree_);
    ++steps_;
    update_loss_weights(progress);
    clamp_spreads();
    return blocks.size();
  }

 private:
  // Running averages of one output's squared errors.
  struct RunningErrors {
    double mean_mse = 0.0;
    double leaf_mse = 0.0;
  };

  void set_rates(std::size_t first, std::size_t count, double rate, bool with_slopes) {
    std::fill_n(&adam_.rates[first], count, rate);
    for (std::size_t j = 0; j < tree_.layout.inputs && with_slopes; ++j) {
      std::fill_n(&adam_.rates[tree_.get_slope_index(first, j)], count, rate);
    }
  }

  // Updates the loss's weights and beta from running averages of the squared errors.
  void update_loss_weights(double progress) {
    const double update = 1 / std::min<double>(steps_, kStepsInErrorAverage);
    const double final_mse_weight = std::lerp(
        options_.large_sample_mse_weight, options_.small_sample_mse_weight, small_sample_factor_);
    const double mse_weight = std::lerp(options_.initial_mse_weight, final_mse_weight,
                                        compute_ramp(progress, 0.0, options_.mse_ramp_end));
    double min_error_ratio = 1.0;
    for (std::size_t k = 0; k < errors_.size(); ++k) {
      RunningErrors& errors = errors_[k];
      errors.mean_mse += update * (objective_.squared_error(k) - errors.mean_mse);
      errors.leaf_mse += update * (objective_.leaf_squared_error(k) - errors.leaf_mse);
      const auto weight = static_cast<float>(
          mse_weight / (std::min(errors.mean_mse, frozen_variance_) + square(kMinSpread)));
      objective_.error_weights[k] = weight;
      objective_.slope_precisions[k] =
          (1 + options_.jacobian_mse_fraction * weight) / options_.jacobian_tolerance;
      if (errors.mean_mse > square(kMinSpread)) {
        min_error_ratio = std::min(min_error_ratio, errors.leaf_mse / errors.mean_mse);
      }
    }
    if (progress < options_.tempering_start) return;
    const double tempering =
        small_sample_factor_ * compute_ramp(min_error_ratio, options_.multimodal_error_ratio,
                                            options_.unimodal_error_ratio);
    objective_.beta = static_cast<float>(std::max(1 - tempering, options_.min_beta));
  }

  void clamp_spreads() {
    for (std::size_t k = 0; k < errors_.size(); ++k) {
      const double leaf_mse = k == 0 || !objective_.correlated ? 0.0 : errors_[k].leaf_mse;
      const auto min_log_spread = static_cast<float>(
          std::log(std::max(options_.min_conditional_spread * std::sqrt(leaf_mse), kMinSpread)));
      for (std::size_t i = tree_.get_spread_index(k); i < tree_.get_spread_index(k + 1); ++i) {
        tree_.values[i] = std::max(tree_.values[i], min_log_spread);
      }
    }
  }

  FlatTree& tree_;
  const PackedRows& rows_;
  const TrainingOptions& options_;
  Random& random_;
  Objective objective_;
  Priors priors_;
  Centring centring_;
  ClippedAdam adam_;
  BatchSampler batches_;
  std::vector<RunningErrors> errors_;
  double small_sample_factor_;  // Near 1 for a few hundred rows, and near 0 for a million.
  // The leaves' variance during warm-up, which bounds the MSE weight from below so that a small
  // sigma_init does not let the NLL dominate.
  double frozen_variance_ = 0.0;
  std::size_t steps_ = 0;
  std::size_t next_centring_step_ = 0;
};

// The steps in each of the first `decay_epoch` epochs; `max_steps` if epochs are not shortened.
std::int64_t select_initial_step_count(const SoftTreeOptions& options, std::int64_t max_steps,
                                       std::int64_t decay_epoch) {
  const std::int64_t steps =
      std::max(1 + (kInitialRowsPerEpoch - 1) / options.batch_size, options.min_steps_per_epoch);
  const double row_count = static_cast<double>(decay_epoch) * steps * options.batch_size;
  const bool is_shortened =
      options.min_improvement > 0 && 2 * steps < max_steps && row_count >= kMinRowsBeforeDecay;
  return is_shortened ? steps : max_steps;
}

// Whether any entry of `errors` is below that of `previous` by more than `fraction`.
bool has_improved(const Vector& previous, const Vector& errors, double fraction) {
  return !std::ranges::equal(previous, errors, [&](double before, double after) {
    return after >= (1 - fraction) * before;
  });
}

}  // namespace

bool uses_jacobian_loss(const Dataset& data, const Model& model, const SoftTreeOptions& options) {
  const std::vector<bool>& affine = model.get_soft_ensemble().affine_outputs;
  return !data.dydx.empty() && options.jacobian_weight > 0 &&
         std::find(affine.begin(), affine.end(), true) != affine.end();
}

void train(FlatTree& tree, const PackedRows& rows, const Model& model,
           const SoftTreeOptions& options, const Schedule& schedule, Random& random,
           const ProgressHook& report_progress) {
  Trainer trainer(tree, rows, model, options.jacobian_weight, schedule.training, random);
  const TrainingOptions& training = schedule.training;
  const double peak_rate =
      options.learning_rate * (schedule.warm_start ? training.warm_start_rate : 1.0);
  std::size_t work = kWorkPerReport;
  const auto take_step = [&](double progress) {
    if (work >= kWorkPerReport) {
      report_progress(progress);
      work = 0;
    }
    work += tree.layout.size *
            trainer.step(peak_rate * (1 - compute_ramp(progress, training.decay_start, 1.0)),
                         schedule.warm_start ? 1.0 : progress);
  };
  // Trains without advancing the schedule, and returns the mean squared errors of the last steps.
  const auto train_at = [&](double progress, std::int64_t step_count, std::int64_t measured_count) {
    Vector errors(trainer.get_squared_errors().size());
    for (std::int64_t remaining = step_count; remaining > 0; --remaining) {
      take_step(progress);
      for (std::size_t k = 0; k < errors.size() && remaining <= measured_count; ++k) {
        errors[k] += trainer.get_squared_errors()[k] / static_cast<double>(measured_count);
      }
    }
    return errors;
  };

  const auto max_steps =
      std::max<std::int64_t>(trainer.batches_per_pass(), options.min_steps_per_epoch);
  const auto decay_epoch = static_cast<std::int64_t>(training.decay_start * schedule.epochs);
  std::int64_t steps = select_initial_step_count(options, max_steps, decay_epoch);
  for (std::int64_t epoch = 0; epoch < schedule.epochs; ++epoch) {
    if (epoch == schedule.warmup_epochs) trainer.unfreeze_covariances();
    std::fill(tree.gammas.begin(), tree.gammas.end(), schedule.gamma(epoch));
    if (epoch == decay_epoch && steps < max_steps) {
      // Each doubling first takes the steps that the earlier epochs would have had at that length.
      const double progress = static_cast<double>(epoch) / schedule.epochs;
      Vector errors = train_at(progress, epoch * steps / 4, epoch * steps / 4);
      for (bool is_improving = true; is_improving && steps < max_steps;) {
        const std::int64_t added = std::min(steps, max_steps - steps);
        const Vector previous =
            std::exchange(errors, train_at(progress, epoch * added, epoch * added / 2));
        steps += added;
        is_improving = has_improved(previous, errors, options.min_improvement);
      }
    }
    for (std::int64_t step = 0; step < steps; ++step) {
      take_step((epoch + static_cast<double>(step) / steps) / schedule.epochs);
    }
  }
  const auto finite = [](float value) { return std::isfinite(value); };
  require(std::all_of(tree.values.begin(), tree.values.end(), finite),
          "training diverged; lower learning_rate, which is {}", options.learning_rate);
}

}  // namespace difftree::detail
