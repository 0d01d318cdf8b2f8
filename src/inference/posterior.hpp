#pragma once

// The mixture given some of its outputs. With none observed this is the mixture itself, and with
// all of them its evidence is the joint density.

#include "inference/mixture.hpp"

namespace difftree::detail {

/// Works on a block of rows, and holds the workspace for one thread.
class Posterior {
 public:
  /// One leaf's noise, with the observed outputs ordered before the unobserved ones.
  struct Noise {
    Matrix cholesky;
    Vector inverse_diagonal;
    Matrix conditional_covariance;  ///< Given the observed outputs.
    double log_normalizer = 0.0;    ///< Of the density of the observed outputs.
    double squared_distance = -1.0;
  };

  Posterior(const Mixture& mixture, std::span<const std::size_t> observed,
            std::span<const std::size_t> unobserved);

  /// `values` has one entry per observed output. The flag is as in MixtureBlock::evaluate.
  void evaluate(const RowBlockVector* x, const RowBlockVector* values,
                bool add_extrapolation_variance = true);

  /// Each component's probability, given the observed values.
  const RowBlockVectors& get_posteriors() const { return posteriors_; }
  const RowBlockVector& log_evidence() const { return log_evidence_; }
  /// The reference is valid until the next call for the same leaf.
  const Noise& get_noise(std::size_t component, std::size_t row);
  /// A component's mean of the unobserved outputs, given the observed values.
  void compute_conditional_mean(std::size_t component, std::size_t row, const Noise& noise,
                                VectorSpan mean) const;
  /// The derivative (p,) of log_evidence in x, at constant covariances. Call it once at most after
  /// each `evaluate`, and after any `compute_conditional_mean`.
  void compute_evidence_gradient(RowBlockVector* gradient);

 private:
  void factorize(std::size_t leaf, double squared_distance, Noise& noise) const;
  /// Calls action(noise, first row, end row) for each range of rows with the same noise.
  template <class Action>
  void for_each_noise(std::size_t component, const Action& action);
  RowBlockVector& get_residual(std::size_t component, std::size_t i) {
    return residuals_[i * posteriors_.size() + component];
  }

  MixtureBlock block_;
  std::vector<std::size_t> outputs_;  // The observed outputs, then the unobserved.
  std::size_t observed_;
  std::vector<Noise> in_box_noise_;  // Per leaf, factorised when first needed.
  std::vector<Noise>
      out_of_box_noise_;  // Per leaf, for the last distance from the box that needed it.
  bool rows_share_noise_ = false;
  RowBlockVectors residuals_;  // Whitened.
  RowBlockVectors posteriors_;
  RowBlockVector log_evidence_{};
};

}  // namespace difftree::detail
