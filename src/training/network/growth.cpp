#include "training/network/growth.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/parallel.hpp"
#include "base/vectors.hpp"
#include "linalg/gauss_newton_factor.hpp"
#include "training/network/unit_selection.hpp"

namespace difftree::detail {
namespace {

constexpr double kWorkGrowth = 1.5;  // The approximate cost ratio of consecutive stages.
// The fraction of new units in a stage, at an effort of 1 and of 0.
constexpr double kGrowthRate = 0.2;
constexpr double kFastGrowthRate = 0.6;
// A mean squared error below the resolution of single precision.
constexpr double kExactFitScore = 1e-11;
// Keeps the other weights' compensation for a removal within the range of the linearisation.
constexpr double kRemovalDamping = 1e-4;

// The layer with the lowest fill ratio. Earlier layers fill slightly ahead of those that read them.
std::size_t find_emptiest_layer(const std::vector<std::size_t>& units,
                                const std::vector<std::size_t>& widths) {
  std::size_t emptiest = 0;
  double min_fraction = kInfinity;
  for (std::size_t l = 0; l < units.size(); ++l) {
    const double fraction = (units[l] + l + 0.5) / (widths[l] + l);
    if (units[l] < widths[l] && fraction < min_fraction) {
      min_fraction = fraction;
      emptiest = l;
    }
  }
  return emptiest;
}

// Without skip connections, an empty layer would disconnect the network.
std::vector<Removal> list_allowed_removals(const Net& net, const Matrix& root) {
  std::vector<Removal> removals = rank_removals(net, root);
  std::erase_if(removals, [&](const Removal& removal) {
    return !net.skip() && net.layers()[removal.layer].units == 1;
  });
  return removals;
}

}  // namespace

double NetworkGrower::compute_softness(const TrainingState& state) const {
  const double rmse =
      std::sqrt(state.squared_error / trainer_.batches().count_equations() / state.net.outputs());
  return std::min(options_.max_softness, options_.softness_factor * std::sqrt(rmse));
}

bool NetworkGrower::is_score_sufficient(const TrainingState& state) const {
  return state.score <= std::max(options_.sufficient_score, kExactFitScore);
}

void NetworkGrower::train(TrainingState& state, double softness, int iterations) {
  trainer_.optimize_weights(state, softness, iterations);
  trainer_.update_score_from_curvature(state);
}

void NetworkGrower::try_sharp_kinks(TrainingState& state) {
  for (int round = 0; round < 3 && !trainer_.learns_bands(); ++round) {
    TrainingState trial = state;
    train(trial, 0.0, options_.stage_iterations);
    if (trial.score > state.score / 2) return;
    state = std::move(trial);
  }
}

void NetworkGrower::add_units(TrainingState& state, std::size_t count) {
  const std::vector<std::size_t> before = state.net.widths();
  std::vector<std::size_t> after = before;
  for (std::size_t c = 0; c < count; ++c) ++after[find_emptiest_layer(after, options_.widths)];
  for (std::size_t l = 0; l < after.size(); ++l) {
    if (after[l] == before[l]) continue;
    trainer_.add_units(state, l, after[l] - before[l], compute_softness(state), random_);
  }
}

std::size_t NetworkGrower::count_new_units(const TrainingState& state) const {
  const std::size_t units = state.net.hidden_unit_count(),
                    remaining = options_.count_units() - units;
  const double rate = std::lerp(kFastGrowthRate, kGrowthRate, trainer_.compute_effort(state));
  const std::size_t count = std::max<std::size_t>(rate * units + 1e-9, 1);
  // A last stage of a few units would cost more than any other.
  return 2 * remaining < 3 * count ? remaining : count;
}

void NetworkGrower::run_growth_stage(TrainingState& state, std::size_t count) {
  const double affordable_count = square(trainer_.compute_effort(state)) * options_.stage_work /
                                  (kWorkGrowth * last_trial_work_);
  const auto trial_count = static_cast<std::size_t>(
      std::clamp(std::round(affordable_count), 1.0, options_.max_trials_per_stage));
  const std::uint64_t seed = random_.draw_bits();
  std::vector<TrainingState> trials(trial_count, state);
  std::vector<Trainer> trainers(trial_count, trainer_);
  parallel_for(trial_count, trainer_.monitor(), [&](std::size_t t, std::size_t) {
    Random random(seed, t);
    NetworkGrower grower(trainers[t], options_, random);
    grower.add_units(trials[t], count);
    grower.train(trials[t], grower.compute_softness(trials[t]), options_.stage_iterations);
  });
  double work = 0.0;
  for (const Trainer& trainer : trainers) work += trainer.work() - trainer_.work();
  trainer_.add_work(work);
  last_trial_work_ = work / trial_count;
  state = std::move(*std::ranges::min_element(trials, {}, &TrainingState::score));
}

TrainingState NetworkGrower::create_initial_network() {
  const std::size_t q = trainer_.batches().inputs, m = trainer_.batches().outputs;
  std::vector<std::size_t> widths = options_.widths;
  for (std::size_t& width : widths) width = options_.skip ? 0 : std::min(width, m + 2);
  TrainingState state{Net(q, widths, m, options_.skip)};
  if (!options_.skip) {
    // Small weights and positive biases: every unit starts active, and the network nearly affine.
    state.net.randomize(random_);
    scale(state.net.weights, 0.5);
    for (std::size_t l = 0; l < widths.size(); ++l) {
      for (std::size_t u = 0; u < widths[l]; ++u)
        state.net.get_incoming_weights(l, u)[0] = random_.draw_uniform();
    }
    warm_start(state);
    return state;
  }
  for (int round = 0; round < 3; ++round) {
    trainer_.fit_output_layer(state);
    trainer_.update_score(state);
  }
  return state;
}

void NetworkGrower::warm_start(TrainingState& state) {
  trainer_.fit_output_layer(state);
  trainer_.update_score(state);
  for (int round = 0; round < 2; ++round)
    train(state, compute_softness(state), options_.stage_iterations);
}

bool NetworkGrower::grow(TrainingState& state) {
  if (state.net.inputs() == 0) return true;
  const std::size_t max_unit_count = options_.count_units();
  // More weights than equations cannot be determined.
  const std::size_t max_weight_count = trainer_.batches().count_equations() * state.net.outputs();
  TrainingState trial = state;
  last_trial_work_ = 100.0 * trainer_.batches().count_points() * state.net.weights.size();
  int failure_count = 0;
  while (trial.net.hidden_unit_count() < max_unit_count && !is_score_sufficient(state) &&
         failure_count < options_.max_failed_stage_count) {
    const std::size_t units = trial.net.hidden_unit_count();
    if (units >= 2 && trial.net.weights.size() > max_weight_count) return false;
    if (trainer_.is_deadline_exceeded()) return true;
    const double before = trial.score;
    run_growth_stage(trial, count_new_units(trial));
    if (trial.score < before / options_.sharp_kink_gain) try_sharp_kinks(trial);
    failure_count = trial.score < state.score ? 0 : failure_count + 1;
    if (failure_count == 0) state = trial;
    if (trial.net.hidden_unit_count() >=
        state.net.hidden_unit_count() + options_.max_failed_unit_count)
      break;
  }
  return failure_count == 0;
}

void NetworkGrower::replace_units(TrainingState& state, double work_limit) {
  const std::size_t max_unit_count = options_.count_units();
  if (state.net.inputs() == 0 || max_unit_count == 0) return;
  std::size_t failure_count = 0;
  while (trainer_.work() < square(trainer_.compute_effort(state)) * work_limit &&
         failure_count <
             options_.max_failed_replacements_per_unit * (state.net.hidden_unit_count() + 6) &&
         !is_score_sufficient(state)) {
    TrainingState trial = state;
    // Low-cost units are removed most often, but any can be, which escapes poor local minima.
    for (std::size_t count = 1 + random_.draw_index(options_.max_replaced_unit_count); count > 0;
         --count) {
      GaussNewtonFactor factor(&trainer_.monitor());
      factor.factorize(trial.curvature, kRemovalDamping);
      const std::vector<Removal> removals =
          list_allowed_removals(trial.net, factor.compute_inverse_root());
      if (removals.empty()) break;
      const auto rank = static_cast<std::size_t>(removals.size() * square(random_.draw_uniform()));
      trial.net = remove_unit(trial.net, removals[rank]);
      train(trial, compute_softness(state), 1);
    }
    const std::size_t target_count =
        std::min(max_unit_count, state.net.hidden_unit_count() + random_.draw_index(2));
    while (trial.net.hidden_unit_count() < target_count) {
      add_units(trial, 1);
      train(trial, compute_softness(state), options_.stage_iterations);
    }
    failure_count = trial.score < state.score ? 0 : failure_count + 1;
    if (failure_count == 0) state = std::move(trial);
  }
}

void NetworkGrower::narrow_bands(TrainingState& state) {
  if (state.net.hidden_unit_count() == 0) return;
  const double start = compute_softness(state);
  for (const double fraction : {0.5, 0.2})
    trainer_.optimize_weights(state, fraction * start, options_.stage_iterations);
}

}  // namespace difftree::detail
