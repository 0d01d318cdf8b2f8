#include "training/network/readout.hpp"

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"
#include "linalg/ridge.hpp"
#include "training/network/pass.hpp"

namespace difftree::detail {

Matrix compute_value_moments(const Net& net, const Batches& batches, Monitor* monitor) {
  constexpr std::size_t kPanel = 24, kMaxGroupSize = 16, kMaxGroupEntryCount = 1 << 22;
  const LaneKernels& lanes = kernels<LaneKernels>();
  const Net::Layer& last = net.output_layer();
  const std::size_t size = last.sources + last.units;
  const std::size_t group_size =
      std::clamp<std::size_t>(kMaxGroupEntryCount / (size * size), 1, kMaxGroupSize);
  std::vector<Pass> passes;
  std::vector<std::vector<Lane>> worker_columns(group_size);
  std::vector<std::vector<float>> batch_sums(group_size);
  const auto sum_batch = [&](Pass& pass, std::size_t index, std::size_t worker) {
    const Batch& batch = batches.list[index];
    std::vector<Lane>& columns = worker_columns[worker];
    columns.resize(size);
    pass.forward(batch);
    std::copy_n(pass.values() + last.first_source, last.sources, columns.data());
    if (batch.sides == 2) {
      lanes.subtract(columns.data(), pass.values(1) + last.first_source, last.sources,
                     batch.length);
    }
    lanes.multiply(columns.data(), &batch.root_weights, 0, last.sources, batch.length);
    std::copy_n(pass.errors(), last.units, &columns[last.sources]);
    std::vector<float>& sums = batch_sums[index % group_size];
    sums.assign(size * size, 0.0F);
    for (std::size_t first = 0; first < size; first += kPanel) {
      lanes.add_products(&columns[first], size - first, &columns[first],
                         std::min(kPanel, size - first), batch.length, &sums[first * size + first],
                         size);
    }
  };
  Matrix moments(size, size);
  for (std::size_t first = 0; first < batches.list.size(); first += group_size) {
    const std::size_t end = std::min(first + group_size, batches.list.size());
    for_each_batch(net, first, end, passes, monitor, sum_batch);
    for (const std::vector<float>& sums : std::span(batch_sums).first(end - first)) {
      for (std::size_t e = 0; e < sums.size(); ++e) moments.data()[e] += sums[e];
    }
  }
  for (std::size_t i = 0; i < size; ++i) {
    for (std::size_t j = 0; j < i; ++j) moments(j, i) = moments(i, j);
  }
  return moments;
}

void fit_readout(Net& net, const Batches& batches, VectorView ridge, Monitor* monitor) {
  const std::size_t sources = ridge.size();
  const Matrix moments = compute_value_moments(net, batches, monitor);
  Matrix gradients =
      MatrixView(moments).slice_rows(sources, net.outputs()).slice_cols(0, sources).copy();
  Matrix gram = MatrixView(moments).slice_rows(0, sources).slice_cols(0, sources).copy();
  for (std::size_t s = 0; s < sources; ++s) {
    gram(s, s) += 1e-30;  // For an inactive unit without ridge.
    for (std::size_t k = 0; k < net.outputs(); ++k) {
      gradients(k, s) += ridge[s] * net.get_incoming_weights(net.depth(), k)[s];
    }
  }
  // The jitter covers single-precision round-off. It damps the step and keeps its fixed point.
  const auto steps = solve_ridge(std::move(gram), ridge, std::move(gradients), {.initial = 1e-7});
  for (std::size_t k = 0; steps && k < net.outputs(); ++k) {
    add_scaled(net.get_incoming_weights(net.depth(), k), -1.0, steps->row(k));
  }
}

Vector compute_preactivation_stddevs(const Net& net, const Batches& batches) {
  constexpr std::size_t kBatches = 2;
  const LaneKernels& lanes = kernels<LaneKernels>();
  const std::vector<float> weights(net.weights.begin(), net.weights.end());
  Pass pass(net);
  Vector sums(net.value_count()), stddevs(net.value_count());
  double rows = 0.0;
  for (std::size_t b = 0; b < std::min(kBatches, batches.list.size()); ++b) {
    const Batch& batch = batches.list[b];
    pass.forward(batch);
    rows += batch.rows;
    for (std::size_t l = 0; l < net.depth(); ++l) {
      const Net::Layer& layer = net.layers()[l];
      for (std::size_t unit = 0; unit < layer.units; ++unit) {
        Lane preactivation;
        lanes.combine(&weights[layer.first_weight + unit * layer.sources], 0, 1,
                      pass.values() + layer.first_source, layer.sources, &preactivation, 1,
                      batch.length, false);
        for (std::size_t t = 0; t < batch.rows; ++t) {
          sums[layer.first_unit + unit] += preactivation.at[t];
          stddevs[layer.first_unit + unit] += square(preactivation.at[t]);
        }
      }
    }
  }
  for (std::size_t v = 0; v < stddevs.size(); ++v) {
    stddevs[v] = std::sqrt(std::max(stddevs[v] / rows - square(sums[v] / rows), 0.0));
  }
  return stddevs;
}

}  // namespace difftree::detail
