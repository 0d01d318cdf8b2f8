#pragma once

// Forward and backward propagation over one batch.

#include <functional>
#include <vector>

#include "base/parallel.hpp"
#include "training/network/batches.hpp"
#include "training/network/net.hpp"

namespace difftree::detail {

/// One thread's workspace for networks of one shape. Lanes are indexed like the network's values,
/// in sets of value_count(): one set for each side of a batch.
class Pass {
 public:
  explicit Pass(const Net& net);

  /// Replaces the weights; the shape stays the same.
  void set_weights(VectorView weights);

  /// Fills the values.
  void propagate(const Batch& batch);
  /// Calls `propagate`, overwrites the outputs of side 0 with the weighted errors (prediction minus
  /// target), and returns the sum of their squares.
  double forward(const Batch& batch);
  /// After `forward`: adds the gradient of half that sum to `gradient`.
  void add_gradient(const Batch& batch, float* gradient);
  /// After `propagate`: fills set `set` of the adjoints with the derivatives of one output's
  /// weighted error by each unit's input, through one side.
  void differentiate(const Batch& batch, std::size_t output, std::size_t side, std::size_t set);

  Lane* values(std::size_t side = 0) { return &values_[side * count_]; }
  Lane* errors() { return values() + layers_.back().first_unit; }
  Lane* adjoints(std::size_t set = 0) { return &adjoints_[set * count_]; }

 private:
  void prepare_side(std::size_t side);
  void gather_outgoing_weights();
  void backward(std::size_t side, std::size_t set, std::size_t length);

  const LaneKernels& kernels_ = kernels<LaneKernels>();
  std::vector<Net::Layer> layers_;
  std::size_t inputs_;
  std::size_t count_;
  bool skip_;
  std::vector<float> weights_;
  /// For each hidden layer from the last, (the units that read it, its units). Filled on demand.
  std::vector<float> outgoing_weights_;
  std::vector<float> bands_;
  std::vector<Lane> values_;
  std::vector<Lane> slopes_;
  std::vector<Lane> adjoints_;
};

/// As parallel_for, except that tasks of few multiply-adds in all run on the calling thread.
void run_batch_tasks(std::size_t count, double total_work, Monitor& monitor,
                     const ParallelTask& task);

/// Calls task(pass, index, worker) for each batch in [first, end), on the threads of `monitor` if
/// there is one. `passes` holds the workspaces, and may start empty.
void for_each_batch(const Net& net, std::size_t first, std::size_t end, std::vector<Pass>& passes,
                    Monitor* monitor,
                    const std::function<void(Pass&, std::size_t, std::size_t)>& task);

/// The weighted sum of squared errors.
double compute_squared_error(const Net& net, const Batches& batches, Monitor* monitor = nullptr);

}  // namespace difftree::detail
