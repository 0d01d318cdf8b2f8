#include "training/constrained/structured_growth.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "linalg/products.hpp"
#include "training/network/readout.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kSelectionSampleCount = 512;
constexpr int kUnitCandidateCount = 48;
// Up to twice as many steps are taken where the loss dominates the total error.
constexpr int kStageStepCount = 5;
constexpr int kAnnealingStepCount = 3;
// Stages at the full size, of which all but the first replace the units that are unused.
constexpr int kMaxFullStageCount = 3;
// The growth stages read this many samples. Only the final annealing reads all.
constexpr std::size_t kStageSamplesPerWeight = 6;
constexpr std::size_t kMinStageSampleCount = 1'024;
// A stage costs about the cube of its unit count. The early ones determine the local minimum, and
// each is tried until it has cost this fraction of the last.
constexpr double kStageWorkFraction = 0.15;
constexpr double kMaxStageTrialCount = 6;
// Of the cuts on the output layer; a violation on a unit of order 1 then gains nothing.
constexpr double kStructurePenalty = 10.0;

// Selects the incoming weights of a new unit by the residual that it would explain.
class UnitSelector {
 public:
  UnitSelector(const Net& net, const ScaledRows& samples, Random& random)
      : random_(random),
        count_(std::min(samples.size(), kSelectionSampleCount)),
        values_(net.output_layer().sources, count_),
        residuals_(net.outputs(), count_) {
    CutEvaluator evaluator(net);
    for (std::size_t i = 0; i < count_; ++i) {
      evaluator.evaluate_point(samples.X.row(i));
      for (std::size_t s = 0; s < values_.rows(); ++s) values_(s, i) = evaluator.features()[s];
      for (std::size_t k = 0; k < net.outputs(); ++k) {
        residuals_(k, i) =
            samples.y(i, k) - dot(net.get_incoming_weights(net.depth(), k), evaluator.features());
      }
    }
    for (std::size_t s = 0; s < values_.rows(); ++s) {
      Vector column = to_vector(values_.row(s));
      if (orthonormalize(column)) basis_.push_back(std::move(column));
    }
  }

  // Sets the last unit of `layer`, which was appended after the construction, with weights of 0.
  void select_weights(Net& net, std::size_t layer, const UnitStructure& structure) const {
    const Net::Layer &shape = net.layers()[layer], &output = net.output_layer();
    const std::size_t unit = shape.units - 1, first = shape.first_weight + unit * shape.sources;
    const std::vector<bool> is_zero = structure.find_zero_weights(net);
    double max_gain = -1.0;
    for (int candidate = 0; candidate < kUnitCandidateCount; ++candidate) {
      Vector weights = draw_direction(net, shape), activation(count_);
      structure.project_input_weights(layer, unit, VectorSpan(weights).subspan(1, net.inputs()));
      for (std::size_t s = 1; s < weights.size(); ++s) {
        if (is_zero[first + s]) weights[s] = 0.0;
        if (weights[s] != 0) add_scaled(activation, weights[s], values_.row(s));
      }
      const double mean = std::reduce(activation.begin(), activation.end()) / count_;
      const double variance = dot_simd(activation, activation) / count_ - square(mean);
      if (variance <= 1e-12) continue;
      weights[0] = -activation[random_.draw_index(count_)];
      for (double& value : activation) value = std::max(value + weights[0], 0.0);
      if (!orthonormalize(activation)) continue;
      double gain = 0.0;
      for (std::size_t k = 0; k < net.outputs(); ++k) {
        const double projection = dot_simd(activation, residuals_.row(k));
        if (projection * structure.get_curvature_sign(k) >= 0 &&
            !is_zero[output.first_weight + k * output.sources + shape.first_unit + unit]) {
          gain += square(projection);
        }
      }
      if (gain <= max_gain) continue;
      max_gain = gain;
      scale(weights, 1 / std::sqrt(variance));
      std::ranges::copy(weights, net.get_incoming_weights(layer, unit).begin());
    }
  }

 private:
  // One of: the preactivation of an earlier unit; its absolute value, which puts a kink on each
  // side of that unit's; a random direction; and that plus a random convex function.
  Vector draw_direction(const Net& net, const Net::Layer& shape) const {
    const std::size_t first_unit = 1 + net.inputs(), kind = random_.draw_index(4);
    const std::size_t end = kind == 0 ? shape.first_unit + shape.units - 1 : shape.sources;
    Vector weights(shape.sources);
    if (kind < 2 && end > first_unit) {
      const std::size_t value = first_unit + random_.draw_index(end - first_unit);
      std::size_t l = 0;
      while (value >= net.layers()[l].first_unit + net.layers()[l].units) ++l;
      std::ranges::copy(net.get_incoming_weights(l, value - net.layers()[l].first_unit),
                        weights.begin());
      if (kind == 1) weights[value] = -2.0;
      return weights;
    }
    const double hidden_scale = kind == 3 ? random_.draw_uniform(0.0, 3.0) : 0.0;
    const double density = random_.draw_uniform(0.1, 1.0);
    for (std::size_t s = 1; s < weights.size(); ++s) {
      weights[s] = random_.draw_normal();
      if (s < first_unit) continue;
      weights[s] = random_.draw_uniform() < density ? hidden_scale * std::abs(weights[s]) : 0.0;
    }
    return weights;
  }

  // False if `column` lies in the span of the basis.
  bool orthonormalize(Vector& column) const {
    const double initial_length = norm(column);
    for (const Vector& vector : basis_) add_scaled(column, -dot_simd(vector, column), vector);
    const double length = norm(column);
    if (length <= 1e-5 * initial_length) return false;
    scale(column, 1 / length);
    return true;
  }

  Random& random_;
  std::size_t count_;
  Matrix values_;     // (values, samples)
  Matrix residuals_;  // (m, samples)
  std::vector<Vector> basis_;
};

// The layer with the lowest fill ratio. Earlier layers fill ahead of those that read them.
std::size_t select_growth_layer(const Net& net, const std::vector<std::size_t>& widths) {
  std::pair<double, std::size_t> best{kInfinity, 0};
  for (std::size_t l = 0; l < widths.size(); ++l) {
    const std::size_t units = net.layers()[l].units;
    if (units < widths[l]) best = std::min(best, {(units + l + 0.5) / (widths[l] + l), l});
  }
  return best.second;
}

class StructuredGrower {
 public:
  StructuredGrower(const std::vector<std::size_t>& widths, ConstrainedTrainer& trainer,
                   const Deadline& deadline, Random& random)
      : widths_(widths),
        max_unit_count_(std::reduce(widths.begin(), widths.end())),
        trainer_(trainer),
        deadline_(deadline),
        random_(random) {}

  StructuredNet grow(StructuredNet state) {
    double loss = train(state, 1.0, kStageStepCount);
    std::size_t unit_count = state.net.hidden_unit_count();
    for (int full_count = 0; full_count < kMaxFullStageCount && !deadline_.is_exceeded();) {
      state.structure.remove_unused_units(state.net);
      if (state.net.hidden_unit_count() == max_unit_count_ ||
          loss <= trainer_.compute_negligible_change(loss))
        break;
      unit_count += std::max<std::size_t>(1, unit_count / 3);
      // A last stage of a few units would cost more than any other.
      if (8 * unit_count > 7 * max_unit_count_) unit_count = max_unit_count_;
      if (unit_count == max_unit_count_) ++full_count;
      const double previous_loss = std::exchange(loss, run_stage(state, unit_count));
      // A sudden gain suggests true kinks, which smoothing would hide.
      if (loss > previous_loss / 10) continue;
      StructuredNet sharp = state;
      if (const double sharp_loss = train(sharp, 0.0, kStageStepCount); sharp_loss < loss / 2) {
        state = std::move(sharp);
        loss = sharp_loss;
      }
    }
    trainer_.limit_sample_count(SIZE_MAX);
    if (max_abs(state.net.bands) > 0) train(state, 0.35, kAnnealingStepCount);
    train(state, 0.0, kAnnealingStepCount);
    state.structure.remove_unused_units(state.net);
    return state;
  }

 private:
  // Smoothed kinks avoid poor local minima, as in the unconstrained growth. Returns the loss.
  double train(StructuredNet& state, double softness_factor, int step_count) {
    auto& [net, structure] = state;
    const double loss = trainer_.compute_loss(net), rmse = std::sqrt(loss / net.outputs());
    const double softness = softness_factor * std::min(0.15, 0.35 * std::sqrt(rmse));
    net.bands = compute_preactivation_stddevs(net, trainer_.batches());
    for (std::size_t l = 0; l < net.depth(); ++l) {
      for (std::size_t unit = 0; unit < net.layers()[l].units; ++unit) {
        const double stddev = net.bands[net.layers()[l].first_unit + unit];
        if (stddev > 1e-9) net.rescale_unit(l, unit, 1 / stddev);
      }
    }
    scale(net.bands, softness);
    structure.set_smoothing(0.1 * softness + std::clamp(rmse, 1e-6, 1e-3));
    trainer_.fit_output_layer(net, structure, {});
    if (!deadline_.is_exceeded()) {
      trainer_.train_weights(
          net, structure, {}, kStructurePenalty,
          static_cast<int>(std::lround(step_count * (1 + trainer_.compute_relative_loss(loss)))));
      trainer_.fit_output_layer(net, structure, {});
    }
    return trainer_.compute_loss(net);
  }

  void add_units(StructuredNet& state, std::size_t unit_count) {
    auto& [net, structure] = state;
    while (net.hidden_unit_count() < unit_count) {
      const UnitSelector selector(net, trainer_.samples(), random_);
      const std::size_t layer = select_growth_layer(net, widths_);
      structure.add_unit(net, layer);
      selector.select_weights(net, layer, structure);
      trainer_.fit_output_layer(net, structure, {});
    }
  }

  // Replaces `state` by the best of several trials with `unit_count` units, and returns its loss.
  double run_stage(StructuredNet& state, std::size_t unit_count) {
    const StructuredNet start = state;
    const std::size_t weight_count = start.net.weights.size() * unit_count /
                                     std::max<std::size_t>(start.net.hidden_unit_count(), 1);
    trainer_.limit_sample_count(
        std::max<std::size_t>(kMinStageSampleCount, kStageSamplesPerWeight * weight_count));
    const auto trial_count = static_cast<int>(
        std::clamp(kStageWorkFraction * std::pow(1.0 * max_unit_count_ / unit_count, 3), 1.0,
                   kMaxStageTrialCount));
    double min_loss = kInfinity;
    for (int trial = 0; trial < trial_count && (trial == 0 || !deadline_.is_exceeded()); ++trial) {
      StructuredNet grown = start;
      add_units(grown, unit_count);
      const double loss = train(grown, 1.0, kStageStepCount);
      if (loss >= min_loss) continue;
      min_loss = loss;
      state = std::move(grown);
    }
    return min_loss;
  }

  const std::vector<std::size_t>& widths_;
  std::size_t max_unit_count_;
  ConstrainedTrainer& trainer_;
  const Deadline& deadline_;
  Random& random_;
};

}  // namespace

StructuredNet grow_structured_network(StructuredNet start, const std::vector<std::size_t>& widths,
                                      ConstrainedTrainer& trainer, const Deadline& deadline,
                                      Random& random) {
  return StructuredGrower(widths, trainer, deadline, random).grow(std::move(start));
}

}  // namespace difftree::detail
