#include "training/network/net_fitter.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/eigendecomposition.hpp"
#include "training/network/readout.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxPolishRowCount = std::size_t{1} << 20;
constexpr std::size_t kMaxComponentCount = 12;
// The fraction of the variance that the dropped components may hold.
constexpr double kNegligibleVariance = 1e-5;

// The rows in batches, with the outputs rotated onto their leading principal components. Related
// outputs need few of those, and the hidden layers train on them alone.
class ReducedRows {
 public:
  ReducedRows(const ScaledRows& rows, const NetFitOptions& options)
      : rows_(rows), jacobian_weight_(options.jacobian_weight) {
    const std::size_t m = rows.y.cols();
    if (m == 1) return;
    // With skip connections, the hidden layers fit only the residual of an affine function.
    const Batches sample = make_full_batches(options.min_search_row_count);
    Net affine(sample.inputs, {}, m, true);
    if (options.growth.skip && sample.count_equations() > 2 * (sample.inputs + m)) {
      fit_readout(affine, sample, Vector(1 + sample.inputs, 1e-6));
    }
    const Matrix moments = compute_value_moments(affine, sample);
    const std::size_t first = 1 + sample.inputs;
    const SymmetricEigen eigen =
        decompose_symmetric(MatrixView(moments).slice_rows(first, m).slice_cols(first, m).copy());
    double negligible =
        kNegligibleVariance * std::accumulate(eigen.values.begin(), eigen.values.end(), 0.0);
    std::size_t dropped = 0;
    for (; dropped + 1 < m; ++dropped) {
      negligible -= eigen.values[dropped];
      if (negligible < 0 && m - dropped <= kMaxComponentCount) break;
    }
    if (dropped == 0) return;
    const MatrixView kept = MatrixView(eigen.vectors).slice_rows(dropped, m - dropped);
    components_ = kept.copy();
  }

  std::size_t outputs() const { return components_.empty() ? rows_.y.cols() : components_.rows(); }
  Batches make_full_batches(std::size_t count) const {
    return make_batches(rows_, jacobian_weight_, 0, count);
  }

  Batches make_reduced_batches(std::size_t count) const {
    Batches batches = make_full_batches(count);
    if (components_.empty()) return batches;
    const std::vector<float> rotation(components_.values().begin(), components_.values().end());
    for (Batch& batch : batches.list) {
      std::vector<Lane> targets(outputs());
      kernels<LaneKernels>().combine(rotation.data(), batches.outputs, 1, batch.targets.data(),
                                     batches.outputs, targets.data(), outputs(), batch.length,
                                     false);
      batch.targets = std::move(targets);
    }
    batches.outputs = outputs();
    return batches;
  }

  // The network with every output, each fitted to the hidden layers.
  Net restore_outputs(TrainingState state, const TrainerOptions& options, Monitor& monitor) const {
    if (components_.empty()) return std::move(state.net);
    const Batches batches = make_full_batches(kMaxPolishRowCount);
    Trainer trainer(batches, options, monitor);
    state.net = state.net.copy_with_outputs(batches.outputs);
    for (int refinement = 0; refinement < 3; ++refinement) trainer.fit_output_layer(state);
    return std::move(state.net);
  }

 private:
  const ScaledRows& rows_;
  double jacobian_weight_;
  Matrix components_;  // (outputs(), m), or empty if nothing is dropped.
};

// Converts a trained network to the reduced outputs, and estimates its weight decay on these rows.
TrainingState create_warm_start_state(const Net& net, Trainer& trainer) {
  TrainingState state{net.copy_with_outputs(trainer.batches().outputs), 1e-6};
  for (int refinement = 0; refinement < 2; ++refinement) trainer.fit_output_layer(state);
  trainer.update_score(state);
  return state;
}

// Returns the state with the best score, and the result of NetworkGrower::grow for it.
std::pair<TrainingState, bool> search_structure(Trainer& trainer, const NetFitOptions& options,
                                                const Net* start, Random& random) {
  GrowthOptions growth = options.growth;
  growth.stage_work = options.search_work * options.stage_work_fraction;
  NetworkGrower grower(trainer, growth, random);
  TrainingState best =
      start != nullptr ? create_warm_start_state(*start, trainer) : grower.create_initial_network();
  if (start != nullptr) grower.warm_start(best);
  bool reached_limit = grower.grow(best);
  growth.stage_work = 0.0;  // One trial per stage makes the restarts more diverse.

  for (int restart = 0; restart < options.max_restart_count; ++restart) {
    // A given start is always compared with at least one restart.
    const bool is_required = start != nullptr && restart == 0;
    if (!is_required && trainer.work() > options.restart_work_fraction *
                                             square(trainer.compute_effort(best)) *
                                             options.search_work)
      break;
    if (trainer.is_deadline_exceeded()) break;
    TrainingState other = grower.create_initial_network();
    const bool other_reached_limit = grower.grow(other);
    if (other.score < best.score) {
      best = std::move(other);
      reached_limit = other_reached_limit;
    }
  }
  grower.replace_units(best, options.search_work);
  return {std::move(best), reached_limit};
}

void polish_weights(TrainingState& state, Trainer& trainer, const NetFitOptions& options) {
  trainer.fit_output_layer(state);
  trainer.optimize_weights(state, 0.0, options.polish_iterations);
  trainer.fit_output_layer(state);
}

}  // namespace

double count_second_order_weights(const NetFitOptions& options, std::size_t inputs,
                                  std::size_t outputs) {
  return count_weights(inputs, options.growth.widths, std::min(outputs, kMaxComponentCount),
                       options.growth.skip);
}

bool uses_adam(const NetFitOptions& options, std::size_t inputs, std::size_t outputs) {
  return options.force_adam ||
         (!options.growth.widths.empty() &&
          count_second_order_weights(options, inputs, outputs) > kMaxSecondOrderWeights);
}

Net fit_net(const ScaledRows& rows, const NetFitOptions& options, Monitor& monitor,
            const Net* start) {
  const std::size_t q = rows.X.cols(), m = rows.y.cols();
  Random random(options.seed, 0x4e37);
  if (uses_adam(options, q, m)) {
    Net net(q, options.growth.widths, m, options.growth.skip);
    if (options.trainer.learned_bands) std::fill_n(&net.bands[1 + q], net.hidden_unit_count(), 1.0);
    FirstOrderOptions adam = options.adam;
    adam.jacobian_weight = options.jacobian_weight;
    adam.deadline = options.trainer.deadline;
    train_by_adam(net, rows, adam, random, monitor);
    clamp_bands(net, options.trainer);
    return net;
  }

  const ReducedRows data(rows, options);
  std::size_t count = std::max<std::size_t>(
      options.min_search_row_count,
      options.search_rows_per_weight * count_second_order_weights(options, q, data.outputs()));
  Batches batches = data.make_reduced_batches(count);
  Trainer trainer(batches, options.trainer, monitor);
  NetworkGrower grower(trainer, options.growth, random);
  auto [state, reached_limit] = search_structure(trainer, options, start, random);
  while (!reached_limit && count < std::min(rows.size(), options.max_search_row_count)) {
    count *= 4;
    batches = data.make_reduced_batches(count);
    grower.warm_start(state);
    reached_limit = grower.grow(state);
  }
  grower.narrow_bands(state);
  if (count < rows.size()) {
    // Further rows lower only the fit's own error, not that of its targets.
    count +=
        static_cast<std::size_t>(square(trainer.compute_effort(state)) * (rows.size() - count));
    batches = data.make_reduced_batches(std::min(count, kMaxPolishRowCount));
    polish_weights(state, trainer, options);
  } else {
    if (state.net.hidden_unit_count() > 0)
      trainer.optimize_weights(state, 0.0, options.growth.stage_iterations);
    trainer.fit_output_layer(state);
  }
  return data.restore_outputs(std::move(state), options.trainer, monitor);
}

Net polish_net(const Net& net, const ScaledRows& rows, const NetFitOptions& options,
               Monitor& monitor) {
  if (uses_adam(options, net.inputs(), net.outputs())) return net;
  const ReducedRows data(rows, options);
  Batches batches = data.make_reduced_batches(kMaxPolishRowCount);
  Trainer trainer(batches, options.trainer, monitor);
  TrainingState state = create_warm_start_state(net, trainer);
  polish_weights(state, trainer, options);
  return data.restore_outputs(std::move(state), options.trainer, monitor);
}

}  // namespace difftree::detail
