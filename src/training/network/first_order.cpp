#include "training/network/first_order.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/vectors.hpp"
#include "solvers/adam.hpp"
#include "training/network/objective.hpp"
#include "training/network/pass.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxValidationRowCount = 8'192;
constexpr std::int64_t kValidationCount = 50;
constexpr double kWeightDecay = 1e-3;

// About 200 epochs, capped at a few seconds of work.
std::int64_t compute_default_adam_steps(const Net& net, const Batches& batches) {
  const double budget_limit = std::max(2'000.0, 4e8 / net.weights.size());
  return static_cast<std::int64_t>(
      std::min(std::clamp(200.0 * batches.list.size(), 2'000.0, 200'000.0), budget_limit));
}

// Spreads the kinks over the data, and sets the output layer to 0.
void initialize_for_adam(Net& net, Random& random) {
  net.randomize(random);
  scale(net.weights, 0.7);
  for (std::size_t l = 0; l < net.depth(); ++l) {
    for (std::size_t unit = 0; unit < net.layers()[l].units; ++unit) {
      net.get_incoming_weights(l, unit)[0] = 0.5 * random.draw_normal();
    }
  }
  std::ranges::fill(VectorSpan(net.weights).subspan(net.output_layer().first_weight), 0.0);
}

}  // namespace

bool train_by_gradient_descent(Net& net, const ScaledRows& rows, const FirstOrderOptions& options,
                               Monitor& monitor) {
  const Batches batches = make_batches(rows, options.jacobian_weight, 0, rows.size());
  NetworkObjective objective(net, batches, {Vector(net.weights.size())}, monitor);
  Vector gradient(net.weights.size());
  const double first = objective.evaluate(net.weights, gradient);
  double cost = first, peak = first;
  for (std::int64_t step = 0; step < options.steps && std::isfinite(cost); ++step) {
    if (step % 64 == 0)
      monitor.report_progress("training", static_cast<double>(step) / options.steps);
    add_scaled(net.weights, -2 * options.rate / rows.size(), gradient);
    cost = objective.evaluate(net.weights, gradient);
    peak = std::max(peak, cost);
  }
  // An overshoot can also deactivate every unit permanently, which leaves the cost of a constant.
  const double constant_model_cost =
      compute_squared_error(Net(net.inputs(), {}, net.outputs(), true), batches) / 2;
  const bool is_inactive =
      peak > 2 * first && std::abs(cost - constant_model_cost) < 1e-3 * constant_model_cost;
  return !is_inactive && cost <= 10 * (first + rows.y.size());
}

void train_by_adam(Net& net, const ScaledRows& rows, const FirstOrderOptions& options,
                   Random& random, Monitor& monitor) {
  const std::size_t training_count =
      rows.size() - std::min(get_fold_start(rows.size(), 1, 10), kMaxValidationRowCount);
  const Batches batches = make_batches(rows, options.jacobian_weight, 0, training_count);
  const Batches validation =
      make_batches(rows, options.jacobian_weight, training_count < rows.size() ? training_count : 0,
                   rows.size());
  const std::int64_t steps =
      options.steps > 0 ? options.steps : compute_default_adam_steps(net, batches);
  initialize_for_adam(net, random);
  Vector best = net.weights;
  double min_error = compute_squared_error(net, validation);

  Pass pass(net);
  Adam adam(net.weights.size());
  std::vector<float> gradient(net.weights.size());
  std::vector<const Batch*> order;
  for (const Batch& batch : batches.list) order.push_back(&batch);
  for (std::int64_t step = 0, next_validation_step = 0; step < steps; ++step) {
    if (step % order.size() == 0) random.shuffle(order);
    const Batch& batch = *order[step % order.size()];
    monitor.check_cancellation();
    pass.set_weights(net.weights);
    pass.forward(batch);
    std::ranges::fill(gradient, 0.0F);
    pass.add_gradient(batch, gradient.data());
    const double warmup_factor = std::min(1.0, (step + 1) / (0.02 * steps));
    const double cosine_factor = (1 + std::cos(std::numbers::pi * step / steps)) / 2;
    const double rate = options.rate * warmup_factor * cosine_factor;
    adam.begin_step(rate);
    for (std::size_t w = 0; w < gradient.size(); ++w) {
      net.weights[w] -= adam.compute_update(w, gradient[w]) + rate * kWeightDecay * net.weights[w];
    }

    if (step < next_validation_step && step + 1 < steps) continue;
    next_validation_step = step + 1 + std::min(step / 2, steps / kValidationCount);
    if (const double error = compute_squared_error(net, validation); error < min_error) {
      min_error = error;
      best = net.weights;
    }
    if (options.deadline.is_exceeded()) break;
  }
  net.weights = best;
}

}  // namespace difftree::detail
