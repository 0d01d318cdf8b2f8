#include "training/network/pass.hpp"

#include <algorithm>
#include <numeric>

namespace difftree::detail {

Pass::Pass(const Net& net)
    : layers_(net.layers()),
      inputs_(net.inputs()),
      count_(net.value_count()),
      skip_(net.skip()),
      bands_(net.bands.begin(), net.bands.end()) {
  set_weights(net.weights);
}

void Pass::set_weights(VectorView weights) {
  weights_.assign(weights.begin(), weights.end());
  outgoing_weights_.clear();
}

void Pass::gather_outgoing_weights() {
  for (std::size_t l = layers_.size() - 1; l-- > 0;) {
    const Net::Layer& layer = layers_[l];
    for (std::size_t r = l + 1; r < (skip_ ? layers_.size() : l + 2); ++r) {
      const Net::Layer& reader = layers_[r];
      const float* from =
          weights_.data() + reader.first_weight + layer.first_unit - reader.first_source;
      for (std::size_t u = 0; u < reader.units; ++u, from += reader.sources)
        outgoing_weights_.insert(outgoing_weights_.end(), from, from + layer.units);
    }
  }
}

void Pass::prepare_side(std::size_t side) {
  if (values_.size() > side * count_) return;
  values_.resize((side + 1) * count_);
  slopes_.resize(values_.size());
  for (const Net::Layer& layer : layers_) {
    std::ranges::fill(values(side)[layer.first_source].at, 1.0F);
  }
}

void Pass::propagate(const Batch& batch) {
  for (std::size_t side = 0; side < batch.sides; ++side) {
    prepare_side(side);
    Lane* own = values(side);
    std::copy_n(batch.inputs.data() + side * inputs_, inputs_, own + 1);
    for (const Net::Layer& layer : layers_) {
      kernels_.combine(weights_.data() + layer.first_weight, layer.sources, 1,
                       own + layer.first_source, layer.sources, own + layer.first_unit, layer.units,
                       batch.length, false);
      if (&layer == &layers_.back()) break;
      kernels_.activate(&bands_[layer.first_unit], own + layer.first_unit,
                        &slopes_[side * count_ + layer.first_unit], layer.units, batch.length);
    }
  }
}

double Pass::forward(const Batch& batch) {
  propagate(batch);
  const std::size_t m = layers_.back().units;
  if (batch.sides == 2) kernels_.subtract(errors(), errors() + count_, m, batch.length);
  kernels_.subtract(errors(), batch.targets.data(), m, batch.length);
  kernels_.multiply(errors(), &batch.root_weights, 0, m, batch.length);
  float sum = 0.0F;
  for (std::size_t k = 0; k < m; ++k) {
    kernels_.add_products(errors() + k, 1, errors() + k, 1, batch.length, &sum, 0);
  }
  return sum;
}

// Given the outputs' adjoints, computes each hidden layer's from those of the layers that read it.
void Pass::backward(std::size_t side, std::size_t set, std::size_t length) {
  if (outgoing_weights_.empty()) gather_outgoing_weights();
  Lane* own = adjoints(set);
  const float* weights = outgoing_weights_.data();
  for (std::size_t l = layers_.size() - 1; l-- > 0;) {
    const Net::Layer& layer = layers_[l];
    if (layer.units == 0) continue;
    const std::size_t first_reader = layers_[l + 1].first_unit;
    const std::size_t reader_count = skip_ ? count_ - first_reader : layers_[l + 1].units;
    kernels_.combine(weights, 1, layer.units, own + first_reader, reader_count,
                     own + layer.first_unit, layer.units, length, false);
    weights += reader_count * layer.units;
    kernels_.multiply(own + layer.first_unit, &slopes_[side * count_ + layer.first_unit], 1,
                      layer.units, length);
  }
}

void Pass::add_gradient(const Batch& batch, float* gradient) {
  if (adjoints_.empty()) adjoints_.resize(count_);
  const std::size_t m = layers_.back().units;
  Lane* seeds = adjoints() + layers_.back().first_unit;
  for (std::size_t side = 0; side < batch.sides; ++side) {
    const float sign = side == 0 ? 1.0F : -1.0F;
    for (std::size_t k = 0; k < m; ++k) {
      kernels_.combine(&sign, 0, 0, errors() + k, 1, seeds + k, 1, batch.length, false);
    }
    kernels_.multiply(seeds, &batch.root_weights, 0, m, batch.length);
    backward(side, 0, batch.length);
    for (const Net::Layer& layer : layers_) {
      kernels_.add_products(adjoints() + layer.first_unit, layer.units,
                            values(side) + layer.first_source, layer.sources, batch.length,
                            gradient + layer.first_weight, layer.sources);
    }
  }
}

void Pass::differentiate(const Batch& batch, std::size_t output, std::size_t side,
                         std::size_t set) {
  if (adjoints_.size() <= set * count_) adjoints_.resize((set + 1) * count_);
  Lane* seeds = adjoints(set) + layers_.back().first_unit;
  std::fill_n(seeds, layers_.back().units, Lane{});
  const float sign = side == 0 ? 1.0F : -1.0F;
  kernels_.combine(&sign, 0, 0, &batch.root_weights, 1, seeds + output, 1, batch.length, false);
  backward(side, set, batch.length);
}

void run_batch_tasks(std::size_t count, double total_work, Monitor& monitor,
                     const ParallelTask& task) {
  constexpr double kMinParallelWork = 4e5;
  if (total_work >= kMinParallelWork) {
    parallel_for(count, monitor, task);
    return;
  }
  monitor.check_cancellation();
  for (std::size_t index = 0; index < count; ++index) task(index, 0);
}

void for_each_batch(const Net& net, std::size_t first, std::size_t end, std::vector<Pass>& passes,
                    Monitor* monitor,
                    const std::function<void(Pass&, std::size_t, std::size_t)>& task) {
  const std::size_t count = end - first;
  while (passes.size() < std::min<std::size_t>(count, monitor != nullptr ? monitor->threads() : 1))
    passes.emplace_back(net);
  const auto run_task = [&](std::size_t index, std::size_t worker) {
    task(passes[worker], first + index, worker);
  };
  if (monitor != nullptr) {
    run_batch_tasks(count, 1.0 * count * Lane::kCapacity * net.weights.size(), *monitor, run_task);
    return;
  }
  for (std::size_t index = 0; index < count; ++index) run_task(index, 0);
}

double compute_squared_error(const Net& net, const Batches& batches, Monitor* monitor) {
  std::vector<Pass> passes;
  Vector errors(batches.list.size());
  for_each_batch(
      net, 0, errors.size(), passes, monitor,
      [&](Pass& pass, std::size_t b, std::size_t) { errors[b] = pass.forward(batches.list[b]); });
  return std::accumulate(errors.begin(), errors.end(), 0.0);
}

}  // namespace difftree::detail
