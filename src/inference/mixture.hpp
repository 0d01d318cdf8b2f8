#pragma once

// The predictive distribution of every tree and forest regressor, soft or crisp: an equal mixture
// of members, each a weighted mixture of Gaussian components. Under soft routing a member has one
// component per leaf; under crisp routing it has one, whose leaf differs from row to row.
// Everything here is in the user's units.

#include <optional>

#include "inference/crisp_block.hpp"
#include "inference/soft_block.hpp"

namespace difftree::detail {

/// The row-independent data, shared by all threads. Leaves are indexed member * L + leaf id.
class Mixture {
 public:
  Mixture(const Model& model, Routing routing, std::string_view operation);

  const Model& model() const { return model_; }
  const SoftEnsemble& ensemble() const { return ensemble_; }
  bool crisp() const { return crisp_; }
  const CrispTrees& trees() const { return trees_; }
  std::size_t members() const { return ensemble_.trees.size(); }
  std::size_t leaves_per_member() const { return ensemble_.trees.front().leaf_count(); }
  std::size_t components_per_member() const { return crisp_ ? 1 : leaves_per_member(); }
  std::size_t components() const { return members() * components_per_member(); }
  /// For for_each_block, given the multiply-adds that the caller spends on each component.
  std::size_t estimate_work_per_row(std::size_t per_component) const;

  /// The covariance of a leaf's noise between outputs j and k.
  double compute_covariance(std::size_t leaf, std::size_t j, std::size_t k) const;
  /// The same for j == k, tabulated and positive.
  double variance(std::size_t leaf, std::size_t output) const { return variances_(leaf, output); }
  /// The variance that an output gains per unit of `squared_distance`.
  double get_extrapolation_variance(std::size_t output) const {
    return extrapolation_variances_[output];
  }
  /// How far each row lies outside the training box, in standardised units, squared.
  RowBlockVector compute_squared_distance(const RowBlockVector* x) const;

 private:
  const Model& model_;
  bool crisp_;
  const SoftEnsemble& ensemble_;
  CrispTrees trees_;
  Vector alphas_;                              // Per member.
  Vector variance_scales_;                     // Per column of the Cholesky factors.
  std::vector<const double*> hardened_noise_;  // Per leaf id, (m, m); empty unless hardened.
  Matrix variances_;
  Vector extrapolation_variances_;
};

/// The mixture at a block of rows, with the workspace for one thread.
class MixtureBlock {
 public:
  enum class Weights { plain, logarithmic };

  MixtureBlock(const Mixture& mixture, Weights form);

  /// Evaluates every member at x (p,). Unless `add_extrapolation_variance`, the squared distance
  /// from the box is set to 0.
  void evaluate(const RowBlockVector* x, bool add_extrapolation_variance = true);

  const Mixture& mixture() const { return mixture_; }
  /// Each component's weight within its member, or the logarithm of that.
  const RowBlockVectors& weights() const { return weights_; }
  const RowBlockVector& mean(std::size_t component, std::size_t output) const {
    return means_[output * weights_.size() + component];
  }
  std::size_t leaf(std::size_t component, std::size_t row) const {
    return crisp_ ? crisp_leaves_[component][row] : component;
  }
  const RowBlockVector& squared_distance() const { return squared_distance_; }

  /// The derivative in x, (p,), of the sum over components c of
  ///     posteriors[c] * log weight(c) +
  ///     sum over i of mean_adjoints[i * components + c] * mean(c, outputs[i])
  /// at the rows last evaluated, holding `posteriors` and `mean_adjoints` fixed. It overwrites
  /// both.
  void backpropagate(RowBlockVectors& posteriors, std::span<const std::size_t> outputs,
                     RowBlockVectors& mean_adjoints, RowBlockVector* gradient);

 private:
  void evaluate_soft(const RowBlockVector* x);
  void evaluate_crisp(const RowBlockVector* x);
  const RowBlockVectors& get_plain_weights() const {
    return form_ == Weights::plain ? weights_ : plain_weights_;
  }
  void shrink_leaf_means(std::size_t member, std::size_t output);
  void backpropagate_shrinkage(std::size_t member, std::size_t output, RowBlockVectors& posteriors,
                               RowBlockVector* mean_adjoints) const;

  const Mixture& mixture_;
  Weights form_;
  std::optional<SoftBlock> soft_;
  std::optional<CrispBlock> crisp_;
  RowBlockVectors weights_;
  RowBlockVectors means_;
  // Used only if SoftEnsemble::disagreement_scale < 1.
  RowBlockVectors plain_weights_;
  RowBlockVectors member_centres_;  // (m, members): each member's mean.
  RowBlockVectors member_means_;
  std::vector<LeafIndexBlock> crisp_leaves_;
  RowBlockVector squared_distance_{};
};

/// Throws InvalidInput unless y has a row for each of X's and a column for each output.
void require_target_shape(const Model& model, MatrixView X, MatrixView y);

}  // namespace difftree::detail
