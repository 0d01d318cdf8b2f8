#include "training/network/objective.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/parallel.hpp"
#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

// Batches that are summed in single precision, and by one thread.
constexpr std::size_t kMaxBatchesPerChunk = 32;
// The curvature only preconditions the steps, so this many equations per weight suffice.
constexpr std::size_t kSampleRowsPerWeight = 3;
constexpr std::size_t kMinSampleRows = 1'024;

// The gradient is summed in at least this many parts, for any thread count.
constexpr std::size_t kPartCount = 8;

std::size_t count_sampled_batches(const Net& net, const Batches& batches) {
  const std::size_t row_count = std::max(kMinSampleRows, kSampleRowsPerWeight * net.weights.size());
  return std::min(batches.list.size(), (row_count + Lane::kCapacity - 1) / Lane::kCapacity);
}

}  // namespace

NetworkObjective::NetworkObjective(const Net& net, const Batches& batches, Penalty penalty,
                                   Monitor& monitor)
    : net_(net),
      batches_(batches),
      penalty_(std::move(penalty)),
      monitor_(monitor),
      sampled_count_(count_sampled_batches(net, batches)) {}

void NetworkObjective::prepare_passes(std::size_t tasks, VectorView weights) {
  while (passes_.size() < std::min<std::size_t>(monitor_.threads(), tasks))
    passes_.emplace_back(net_);
  for (Pass& pass : passes_) pass.set_weights(weights);
}

double NetworkObjective::estimate_evaluation_work() const {
  const double weights = net_.weights.size();
  return batches_.count_points() * (3 * weights + 16.0 * net_.value_count()) +
         16 * weights * weights;
}

double NetworkObjective::estimate_curvature_work() const {
  const double weights = net_.weights.size(), m = batches_.outputs;
  double work = 0.0;
  for (const Batch& batch : batches_.list) {
    work += batch.length * weights * (batch.sides == 1 ? 0.4 * weights + 4 * m : 0.6 * m * weights);
  }
  return work * sampled_count_ / batches_.list.size() + weights * weights * (weights + 300);
}

double NetworkObjective::evaluate(VectorView weights, VectorSpan gradient) {
  work_ += estimate_evaluation_work();
  const std::size_t batch_count = batches_.list.size(), count = weights.size();
  const std::size_t chunk_count =
      std::max((batch_count + kMaxBatchesPerChunk - 1) / kMaxBatchesPerChunk,
               std::min(kPartCount, batch_count));
  std::vector<float> gradients(chunk_count * count);
  Vector errors(chunk_count);
  prepare_passes(chunk_count, weights);
  const double work = 3.0 * batches_.count_points() * count;
  run_batch_tasks(chunk_count, work, monitor_, [&](std::size_t chunk, std::size_t worker) {
    const std::size_t end = (chunk + 1) * batch_count / chunk_count;
    for (std::size_t b = chunk * batch_count / chunk_count; b < end; ++b) {
      errors[chunk] += passes_[worker].forward(batches_.list[b]);
      passes_[worker].add_gradient(batches_.list[b], &gradients[chunk * count]);
    }
  });
  std::ranges::fill(gradient, 0.0);
  double cost = add_penalty(weights, gradient, nullptr);
  for (std::size_t chunk = 0; chunk < chunk_count; ++chunk) {
    cost += errors[chunk] / 2;
    for (std::size_t w = 0; w < count; ++w) gradient[w] += gradients[chunk * count + w];
  }
  return cost;
}

Matrix NetworkObjective::compute_curvature(VectorView weights) {
  work_ += estimate_curvature_work();
  std::array<std::vector<const Batch*>, 2> samples;  // Of values, and of differences.
  std::size_t rows = 0;
  for (std::size_t s = 0; s < sampled_count_; ++s) {
    const std::size_t b = s * batches_.list.size() / sampled_count_;
    samples[batches_.list[b].sides - 1].push_back(&batches_.list[b]);
    rows += batches_.list[b].rows;
  }
  if (!sum_) sum_.emplace(net_, monitor_);
  Matrix matrix(weights.size(), weights.size());
  for (const auto& sample : samples)
    sum_->add_to(matrix, static_cast<double>(batches_.count_equations()) / rows, weights, sample);
  Vector unused_gradient(weights.size());
  add_penalty(weights, unused_gradient, &matrix);
  return matrix;
}

double NetworkObjective::add_penalty(VectorView weights, VectorSpan gradient,
                                     Matrix* curvature) const {
  double cost = 0.0;
  const auto add_square = [&](std::size_t w, double factor) {
    gradient[w] += factor * weights[w];
    if (curvature != nullptr) (*curvature)(w, w) += factor;
  };
  for (std::size_t w = 0; w < weights.size(); ++w) {
    cost += penalty_.decay[w] * square(weights[w]);
    add_square(w, penalty_.decay[w]);
  }
  const HingePenalty& hinges = penalty_.hinges;
  if (hinges.ridge == 0 && hinges.stiffness == 0) return cost / 2;
  const Net::Layer& layer = net_.layers()[0];
  for (std::size_t unit = 0; unit < layer.units; ++unit) {
    const std::size_t first = unit * layer.sources + 1, end = first + net_.inputs();
    const std::vector<std::size_t> outgoing = net_.list_outgoing_weights(layer.first_unit + unit);
    double in = 1e-30, out = 0.0;
    for (std::size_t w = first; w < end; ++w) in += square(weights[w]);
    for (const std::size_t w : outgoing) out += square(weights[w]);
    cost += hinges.ridge * in * out;
    for (std::size_t w = first; w < end; ++w) add_square(w, hinges.ridge * out);
    for (const std::size_t w : outgoing) add_square(w, hinges.ridge * in);

    const double length = std::sqrt(in);
    const double excess = std::log(length / std::clamp(length, hinges.min_norm, hinges.max_norm));
    cost += hinges.stiffness * square(excess);
    for (std::size_t w = first; w < end && excess != 0; ++w) {
      gradient[w] += hinges.stiffness * excess * weights[w] / in;
      for (std::size_t v = first; v <= w && curvature != nullptr; ++v) {
        (*curvature)(w, v) += hinges.stiffness * weights[w] * weights[v] / square(in);
      }
    }
  }
  return cost / 2;
}

}  // namespace difftree::detail
