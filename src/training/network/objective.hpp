#pragma once

#include <optional>
#include <vector>

#include "base/monitor.hpp"
#include "solvers/levenberg_marquardt.hpp"
#include "training/network/gauss_newton.hpp"

namespace difftree::detail {

/// Terms on each unit of a one-layer network, with incoming weights w and outgoing weights c.
struct HingePenalty {
  double ridge = 0.0;  ///< On |c|^2 |w|^2, the squared change of slope across the hinge.
  /// On the squared distance of log |w| from [log min_norm, log max_norm].
  double stiffness = 0.0;
  double min_norm = 1.0;
  double max_norm = 1.0;
};

struct Penalty {
  Vector decay;  ///< On the square of each weight.
  HingePenalty hinges;
};

/// Half of the squared error plus the penalty, as a function of a network's weights.
class NetworkObjective final : public LeastSquares {
 public:
  /// Keeps references to `net`, for its shape and bands, and to `batches`.
  NetworkObjective(const Net& net, const Batches& batches, Penalty penalty, Monitor& monitor);

  double evaluate(VectorView weights, VectorSpan gradient) override;
  /// Computed from a subsample if there are many rows.
  Matrix compute_curvature(VectorView weights) override;

  /// The cost of a Gauss-Newton matrix and its factorisation, divided by that of `evaluate`.
  double estimate_curvature_cost_ratio() const {
    return estimate_curvature_work() / estimate_evaluation_work();
  }
  /// The approximate number of multiply-adds so far: a deterministic measure of time.
  double work() const { return work_; }

 private:
  void prepare_passes(std::size_t tasks, VectorView weights);
  double estimate_evaluation_work() const;
  double estimate_curvature_work() const;
  double add_penalty(VectorView weights, VectorSpan gradient, Matrix* curvature) const;

  const Net& net_;
  const Batches& batches_;
  Penalty penalty_;
  Monitor& monitor_;
  std::size_t sampled_count_;  ///< The number of batches that the curvature reads.
  std::vector<Pass> passes_;   ///< One for each worker.
  std::optional<GaussNewtonSum> sum_;
  double work_ = 0.0;
};

}  // namespace difftree::detail
