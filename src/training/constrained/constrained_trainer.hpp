#pragma once

// Trains a network on samples, subject to cuts and to a UnitStructure.

#include <optional>
#include <span>
#include <vector>

#include "base/monitor.hpp"
#include "training/constrained/unit_structure.hpp"
#include "training/network/batches.hpp"

namespace difftree::detail {

/// Every Net has skip connections.
class ConstrainedTrainer {
 public:
  /// `reference_error` is the mean squared error, summed over the outputs, that the network has
  /// already. Refers to its other arguments. Any prefix of `samples` must be a fair sample.
  ConstrainedTrainer(const ScaledRows& samples, double reference_error,
                     const ScaledConstraints& constraints, Monitor& monitor);

  /// From now on, reads only the first `max_count` samples.
  void limit_sample_count(std::size_t max_count);
  /// The mean over the samples of the squared error.
  double compute_loss(const Net& net) const;
  /// The increase of that loss which changes the total error negligibly.
  double compute_negligible_change(double loss) const;
  /// The fraction of the total error that `loss` is.
  double compute_relative_loss(double loss) const;
  const ScaledRows& samples() const { return samples_; }
  const Batches& batches() const { return batches_; }

  /// Iterates on all weights, with the squared excess of each cut times `penalty` added to the
  /// loss. Returns that sum.
  double train_weights(Net& net, const UnitStructure& structure, std::vector<NetworkCut> cuts,
                       double penalty, int iteration_count);
  /// The best output layer that satisfies the structure, the cuts and the equalities. False if
  /// there is none.
  bool fit_output_layer(Net& net, const UnitStructure& structure,
                        std::vector<NetworkCut> cuts) const;
  /// The best affine correction, given a bound on the excess of each constraint. Nothing if there
  /// is none.
  std::optional<Net> correct_outputs(Net net, VectorView excesses) const;

 private:
  struct OutputEquations {
    Matrix gram;       ///< Of the values that the output layer reads, with a small ridge.
    Matrix gradients;  ///< (m, values): of the loss.
  };

  OutputEquations compute_output_equations(const Net& net) const;

  const ScaledRows& samples_;
  Batches batches_;
  double sample_count_ = 0.0;
  double reference_error_;
  const ScaledConstraints& constraints_;
  std::vector<CoupledOutputs> parts_;
  Monitor& monitor_;
  double damping_ = 1e-4;
};

}  // namespace difftree::detail
