#include "inference/mixture.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

// Keeps reciprocals and logarithms finite when a leaf has no noise at all.
constexpr double kMinVariance = 1e-300;
// Its square, times an output's variance, stays finite.
constexpr double kMaxDistance = 1e100;

bool resolve_crisp_routing(const Model& model, Routing routing, std::string_view operation) {
  require_soft_regressor(model, operation);
  return uses_crisp_routing(model, routing);
}

// An output that was constant in training has scale 1, and leaf means and slopes of 0.
bool is_constant_output(const Model& model, std::size_t output) {
  constexpr double kRoundOff = 1e-6;
  if (model.outputs.scaling.scale[output] != 1) return false;
  const SoftTree& tree = model.get_soft_trees().front();
  for (std::size_t l = 0; l < tree.leaf_count(); ++l) {
    const double slope = max_abs(tree.leaf_slope.row(l * model.output_count() + output));
    if (std::max(slope, std::abs(tree.leaf_mean(l, output))) > kRoundOff) return false;
  }
  return true;
}

}  // namespace

Mixture::Mixture(const Model& model, Routing routing, std::string_view operation)
    : model_(model),
      crisp_(resolve_crisp_routing(model, routing, operation)),
      ensemble_(model.get_soft_ensemble()),
      trees_(model, crisp_),
      variances_(members() * leaves_per_member(), model.output_count()) {
  const std::size_t m = model.output_count();
  for (const SoftTree& tree : model.get_soft_trees()) alphas_.push_back(std::exp(tree.log_alpha));
  const Vector& noise_scales = model.get_soft_ensemble().noise_scales;
  for (std::size_t k = 0; k < m; ++k) {
    variance_scales_.push_back(crisp_ || noise_scales.empty() ? 1.0 : square(noise_scales[k]));
  }
  if (crisp_ && model.get_tree() && !model.get_tree()->covariances.empty()) {
    hardened_noise_.resize(leaves_per_member());
    for (std::size_t l = 0; l < model.get_tree()->leaf_count(); ++l) {
      hardened_noise_[model.get_tree()->leaf_ids[l]] =
          model.get_tree()->covariances.row(l * m).data();
    }
  }
  for (std::size_t k = 0; k < m; ++k) {
    extrapolation_variances_.push_back(
        is_constant_output(model, k) ? 0.0 : square(model.outputs.scaling.scale[k]));
    for (std::size_t leaf = 0; leaf < variances_.rows(); ++leaf) {
      variances_(leaf, k) = std::max(compute_covariance(leaf, k, k), kMinVariance);
    }
  }
}

std::size_t Mixture::estimate_work_per_row(std::size_t per_component) const {
  return estimate_prediction_work(model_, crisp_) + components() * per_component;
}

double Mixture::compute_covariance(std::size_t leaf, std::size_t j, std::size_t k) const {
  const std::size_t m = model_.output_count();
  if (!hardened_noise_.empty() && hardened_noise_[leaf] != nullptr) {
    return hardened_noise_[leaf][j * m + k];
  }
  const std::size_t member = leaf >> ensemble_.trees.front().depth;
  const std::size_t first = (leaf - member * leaves_per_member()) * m;
  const Matrix& factors = ensemble_.trees[member].leaf_cholesky;
  const Vector& scale = model_.outputs.scaling.scale;
  double sum = 0.0;
  for (std::size_t c = 0; c <= std::min(j, k); ++c) {
    sum += factors(first + j, c) * factors(first + k, c) * variance_scales_[c];
  }
  return alphas_[member] * sum * (scale[j] * scale[k]);
}

RowBlockVector Mixture::compute_squared_distance(const RowBlockVector* x) const {
  RowBlockVector sum{};
  for (std::size_t j = 0; j < model_.input_count(); ++j) {
    double lo = model_.inputs.box->lo[j], hi = model_.inputs.box->hi[j],
           unit = model_.inputs.scaling.scale[j];
    if (lo == hi) {
      // A constant input is scaled by its magnitude, with a tolerance for rounding to float32.
      unit = lo == 0 ? 1.0 : std::abs(lo);
      lo -= 1e-6 * unit;
      hi += 1e-6 * unit;
    }
    const double inverse_unit = 1 / unit;
    for (std::size_t r = 0; r < kBlockRows; ++r) {
      const double beyond = std::max(std::max(lo - x[j].at[r], x[j].at[r] - hi), 0.0);
      sum.at[r] += square(std::min(beyond * inverse_unit, kMaxDistance));
    }
  }
  return sum;
}

MixtureBlock::MixtureBlock(const Mixture& mixture, Weights form)
    : mixture_(mixture),
      form_(form),
      weights_(mixture.components()),
      means_(weights_.size() * mixture.model().output_count()) {
  if (!mixture.crisp()) {
    soft_.emplace(mixture.model());
    if (mixture.ensemble().disagreement_scale == 1) return;
    member_centres_.resize(mixture.model().output_count() * mixture.members());
    if (form != Weights::plain) plain_weights_.resize(weights_.size());
    return;
  }
  crisp_.emplace(mixture.model(), mixture.trees());
  member_means_.resize(mixture.model().output_count());
  crisp_leaves_.resize(mixture.members());
  for (RowBlockVector& line : weights_)
    std::ranges::fill(line.at, form == Weights::plain ? 1.0 : 0.0);
}

void MixtureBlock::evaluate(const RowBlockVector* x, bool add_extrapolation_variance) {
  squared_distance_ =
      add_extrapolation_variance ? mixture_.compute_squared_distance(x) : RowBlockVector{};
  if (crisp_) {
    evaluate_crisp(x);
  } else {
    evaluate_soft(x);
  }
}

void MixtureBlock::evaluate_soft(const RowBlockVector* x) {
  const Scaling& outputs = mixture_.model().outputs.scaling;
  const std::size_t leaves = mixture_.leaves_per_member();
  soft_->load(x);
  for (std::size_t member = 0; member < mixture_.members(); ++member) {
    soft_->select(member);
    std::copy_n(
        form_ == Weights::plain ? soft_->compute_leaf_weights() : soft_->compute_log_leaf_weights(),
        leaves, &weights_[member * leaves]);
    if (!plain_weights_.empty()) {
      std::copy_n(soft_->compute_leaf_weights(), leaves, &plain_weights_[member * leaves]);
    }
    for (std::size_t k = 0; k < outputs.mean.size(); ++k) {
      RowBlockVector* means = &means_[k * weights_.size() + member * leaves];
      soft_->compute_leaf_means(k, means);
      for (std::size_t l = 0; l < leaves; ++l) rescale(means[l], outputs.scale[k], outputs.mean[k]);
      if (!member_centres_.empty()) shrink_leaf_means(member, k);
    }
  }
}

void MixtureBlock::shrink_leaf_means(std::size_t member, std::size_t output) {
  const double disagreement_scale = mixture_.ensemble().disagreement_scale;
  const std::size_t leaves = mixture_.leaves_per_member();
  const std::span<RowBlockVector> means(&means_[output * weights_.size() + member * leaves],
                                        leaves);
  RowBlockVector centre{};
  kernels<InferenceKernels>().add_products(&get_plain_weights()[member * leaves], means.data(),
                                           leaves, centre);
  for (RowBlockVector& mean : means) {
    for (std::size_t r = 0; r < kBlockRows; ++r) {
      mean.at[r] = centre.at[r] + disagreement_scale * (mean.at[r] - centre.at[r]);
    }
  }
  member_centres_[output * mixture_.members() + member] = centre;
}

// Converts adjoints of the shrunken leaf means into adjoints of the original leaf means and the log
// weights, which also determine the member's mean. `mean_adjoints` has one entry per component.
void MixtureBlock::backpropagate_shrinkage(std::size_t member, std::size_t output,
                                           RowBlockVectors& posteriors,
                                           RowBlockVector* mean_adjoints) const {
  const double disagreement_scale = mixture_.ensemble().disagreement_scale;
  const std::size_t first = member * mixture_.leaves_per_member();
  const std::size_t end = first + mixture_.leaves_per_member();
  const RowBlockVector& centre = member_centres_[output * mixture_.members() + member];
  RowBlockVector centre_adjoint{};
  for (std::size_t c = first; c < end; ++c)
    add_scaled(centre_adjoint.at, 1 - disagreement_scale, mean_adjoints[c].at);
  for (std::size_t c = first; c < end; ++c) {
    for (std::size_t r = 0; r < kBlockRows; ++r) {
      const double adjoint = centre_adjoint.at[r] * get_plain_weights()[c].at[r];
      mean_adjoints[c].at[r] = disagreement_scale * mean_adjoints[c].at[r] + adjoint;
      posteriors[c].at[r] += adjoint * (mean(c, output).at[r] - centre.at[r]) / disagreement_scale;
    }
  }
}

void MixtureBlock::evaluate_crisp(const RowBlockVector* x) {
  for (std::size_t member = 0; member < mixture_.members(); ++member) {
    crisp_->evaluate(member, x, member_means_.data());
    for (std::size_t k = 0; k < member_means_.size(); ++k) {
      means_[k * weights_.size() + member] = member_means_[k];
    }
    const std::vector<std::int64_t>& ids = mixture_.trees().all()[member].leaf_ids;
    for (std::size_t r = 0; r < kBlockRows; ++r) {
      crisp_leaves_[member][r] = member * mixture_.leaves_per_member() +
                                 static_cast<std::size_t>(ids[crisp_->leaves(member)[r]]);
    }
  }
}

void MixtureBlock::backpropagate(RowBlockVectors& posteriors, std::span<const std::size_t> outputs,
                                 RowBlockVectors& mean_adjoints, RowBlockVector* gradient) {
  const Model& model = mixture_.model();
  const std::size_t p = model.input_count(), per_member = mixture_.components_per_member();
  std::fill_n(gradient, p, RowBlockVector{});
  for (std::size_t member = 0; member < mixture_.members(); ++member) {
    const std::size_t first = member * per_member;
    for (std::size_t i = 0; i < outputs.size() && !member_centres_.empty(); ++i) {
      backpropagate_shrinkage(member, outputs[i], posteriors,
                              &mean_adjoints[i * posteriors.size()]);
    }
    if (soft_) {
      if (mixture_.members() > 1) soft_->select(member);
      soft_->add_gate_gradient(&posteriors[first], gradient);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const RowBlockVector* factors = &mean_adjoints[i * posteriors.size() + first];
      if (soft_) {
        soft_->add_slopes(outputs[i], factors, model.outputs.scaling.scale[outputs[i]], gradient);
      } else {
        crisp_->add_gradient(member, outputs[i], *factors, gradient);
      }
    }
  }
  for (std::size_t j = 0; soft_ && j < p; ++j) {
    rescale(gradient[j], 1 / model.inputs.scaling.scale[j]);
  }
}

void require_target_shape(const Model& model, MatrixView X, MatrixView y) {
  require(y.rows() == X.rows() && y.cols() == model.output_count(),
          "y has shape ({}, {}), but it must have shape ({}, {})", y.rows(), y.cols(), X.rows(),
          model.output_count());
}

}  // namespace difftree::detail
