#include "training/network/trainer.hpp"

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"
#include "linalg/gauss_newton_factor.hpp"
#include "training/network/readout.hpp"
#include "training/network/unit_selection.hpp"

namespace difftree::detail {
namespace {

// Single precision resolves no smaller mean squared error.
constexpr double kMinVariance = 1e-13;
constexpr double kBiasDecayMultiplier = 0.01;
constexpr double kMaxDecayMultiplier = 1e3;

// Gives each unit equal incoming and outgoing norms, which minimises the weight decay.
void balance_unit_norms(Net& net) {
  for (std::size_t l = 0; l < net.depth(); ++l) {
    for (std::size_t unit = 0; unit < net.layers()[l].units; ++unit) {
      double out = 0.0;
      for (const std::size_t w : net.list_outgoing_weights(net.layers()[l].first_unit + unit)) {
        out += square(net.weights[w]);
      }
      const double in = norm(net.get_incoming_weights(l, unit).subspan(1));
      if (in > 0 && out > 0) {
        net.rescale_unit(l, unit, std::clamp(std::sqrt(std::sqrt(out) / in), 0.03, 30.0));
      }
    }
  }
}

// The multiplier of the decay for each weight. It is small for biases, and large for the weights
// from a little-used input, which amounts to a group lasso on the inputs.
Vector compute_decay_multipliers(const Net& net) {
  Vector multipliers(net.weights.size(), 1.0), lengths;
  for (const Net::Layer& layer : net.layers()) {
    for (std::size_t unit = 0; unit < layer.units; ++unit) {
      multipliers[layer.first_weight + unit * layer.sources] =
          &layer == &net.output_layer() ? 0.0 : kBiasDecayMultiplier;
    }
  }
  if (net.hidden_unit_count() == 0) return multipliers;
  for (std::size_t j = 1; j <= net.inputs(); ++j) {
    double sum = 1e-30;
    for (const std::size_t w : net.list_outgoing_weights(j)) sum += square(net.weights[w]);
    lengths.push_back(std::sqrt(sum));
  }
  const double max_length = max_abs(lengths);
  for (std::size_t j = 1; j <= net.inputs(); ++j) {
    const double multiplier = std::min(max_length / lengths[j - 1], kMaxDecayMultiplier);
    for (const std::size_t w : net.list_outgoing_weights(j)) multipliers[w] = multiplier;
  }
  return multipliers;
}

}  // namespace

void clamp_bands(Net& net, const TrainerOptions& options) {
  const auto& range = options.learned_bands;
  for (std::size_t unit = 0; range && unit < net.hidden_unit_count(); ++unit) {
    const double length = norm(net.get_incoming_weights(0, unit).subspan(1));
    if (length == 0) continue;
    net.rescale_unit(0, unit, std::clamp(length, 1 / range->hi, 1 / range->lo) / length);
    net.bands[1 + net.inputs() + unit] = 1.0;
  }
}

Penalty Trainer::make_penalty(const TrainingState& state) const {
  Penalty penalty{compute_decay_multipliers(state.net), {.ridge = options_.hinge_ridge}};
  scale(penalty.decay, state.decay);
  if (const auto& bands = options_.learned_bands) {
    penalty.hinges.stiffness = 5 * state.squared_error;
    penalty.hinges.min_norm = 1 / bands->hi;
    penalty.hinges.max_norm = 1 / bands->lo;
  }
  return penalty;
}

void Trainer::limit_decay(TrainingState& state) const {
  const double variance = state.squared_error / (batches_.count_equations() * batches_.outputs);
  state.decay = std::min(state.decay, options_.max_prior_precision * (variance + kMinVariance));
}

double Trainer::compute_effort(const TrainingState& state) const {
  if (is_deadline_exceeded()) return 0.0;
  const double variance =
      state.squared_error / (batches_.count_equations() * batches_.outputs) + kMinVariance;
  return std::sqrt(variance / (variance + options_.target_error));
}

void Trainer::add_units(TrainingState& state, std::size_t layer, std::size_t count, double softness,
                        Random& random) {
  const auto& range = options_.learned_bands;
  const double band =
      range ? std::clamp(std::exp(random.draw_uniform(-2.0, 0.5)), range->lo, range->hi) : softness;
  state.net = detail::add_units(state.net, layer, count, band, batches_, random, &monitor_);
  const std::size_t units = state.net.layers()[layer].units;
  for (std::size_t unit = units - count; range && unit < units; ++unit) {
    state.net.rescale_unit(layer, unit, 1 / band);
  }
  work_ += batches_.count_points() * square(state.net.value_count() + 64.0);
  limit_decay(state);
  fit_output_layer(state);
}

void Trainer::fit_output_layer(TrainingState& state) {
  Net& net = state.net;
  const Net::Layer& last = net.output_layer();
  Vector ridge =
      to_vector(VectorView(make_penalty(state).decay).subspan(last.first_weight, last.sources));
  for (std::size_t unit = 0; options_.hinge_ridge > 0 && unit < net.hidden_unit_count(); ++unit) {
    ridge[1 + net.inputs() + unit] +=
        options_.hinge_ridge * square(norm(net.get_incoming_weights(0, unit).subspan(1)));
  }
  fit_readout(net, batches_, ridge, &monitor_);
  state.squared_error = compute_squared_error(net, batches_, &monitor_);
  work_ += batches_.count_points() * (square(last.sources) + 4.0 * net.weights.size());
}

void Trainer::optimize_weights(TrainingState& state, double softness, int iterations) {
  Net& net = state.net;
  if (!learns_bands()) {
    balance_unit_norms(net);
    net.bands = compute_preactivation_stddevs(net, batches_);
    scale(net.bands, softness);
  }
  NetworkObjective objective(net, batches_, make_penalty(state), monitor_);
  const auto extra_steps =
      static_cast<int>(std::clamp(objective.estimate_curvature_cost_ratio(), 2.0, 30.0));
  iterations = std::max(1, static_cast<int>(std::lround(compute_effort(state) * iterations)));
  Vector weights = net.weights;
  LevenbergMarquardtSummary summary =
      minimize_levenberg_marquardt(objective, weights,
                                   {.iterations = std::min(iterations, options_.max_iterations),
                                    .extra_steps = extra_steps,
                                    .tolerance = 1e-3,
                                    .damping = std::clamp(state.damping, 1e-6, 1e-2),
                                    .monitor = &monitor_});
  net.weights = weights;
  clamp_bands(net, options_);
  state.damping = summary.damping;
  state.curvature = std::move(summary.curvature);
  state.squared_error = compute_squared_error(net, batches_, &monitor_);
  work_ += objective.work();
}

void Trainer::update_score(TrainingState& state) {
  NetworkObjective objective(state.net, batches_, make_penalty(state), monitor_);
  state.curvature = objective.compute_curvature(state.net.weights);
  work_ += objective.work();
  update_score_from_curvature(state);
}

void Trainer::update_score_from_curvature(TrainingState& state) {
  const Net& net = state.net;
  const Vector multipliers = compute_decay_multipliers(net);
  GaussNewtonFactor factor(&monitor_);
  factor.factorize(state.curvature, 0.0);
  const Vector inverse_diagonal = factor.compute_inverse_diagonal();

  double squared_norm = 1e-12;
  state.effective_parameter_count = net.weights.size();
  for (std::size_t w = 0; w < multipliers.size(); ++w) {
    squared_norm += multipliers[w] * square(net.weights[w]);
    const double prior = state.decay * multipliers[w] + kRoundOffDamping * state.curvature(w, w);
    state.effective_parameter_count -= prior * inverse_diagonal[w];
  }
  const double equations = batches_.count_equations() * batches_.outputs;
  const double fraction = std::clamp(state.effective_parameter_count / equations, 1e-9, 1.0);
  const double variance = state.squared_error / equations + kMinVariance;
  state.score = variance / square(std::max(1 - options_.gcv_parameter_cost * fraction, 1e-3));
  state.decay = std::min(options_.decay_factor * state.effective_parameter_count * variance /
                             std::max(1 - fraction, 0.05) / squared_norm,
                         equations);
  if (net.hidden_unit_count() > 0) limit_decay(state);
}

}  // namespace difftree::detail
