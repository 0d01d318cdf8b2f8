#include "inference/soft_block.hpp"

#include <algorithm>
#include <cmath>

namespace difftree::detail {

SoftBlock::SoftBlock(const Model& model)
    : model_(model),
      ensemble_(model.get_soft_ensemble()),
      z_(model.input_count()),
      preactivations_(model.get_soft_trees().front().split_count()),
      nodes_(2 * preactivations_.size() + 1),
      slopes_(z_.size()) {
  for (const SoftTree& tree : model.get_soft_trees()) {
    for (const double log_gamma : tree.log_gamma) gammas_.push_back(std::exp(log_gamma));
  }
}

void SoftBlock::load(const RowBlockVector* x) {
  const Scaling& scaling = model_.inputs.scaling;
  kernels_.standardize(x, scaling.mean.data(), scaling.scale.data(), z_.size(), z_.data());
}

void SoftBlock::select(std::size_t member) {
  tree_ = &ensemble_.trees[member];
  gammas_of_tree_ = gammas_.data() + member * tree_->log_gamma.size();
  const std::size_t p = z_.size();
  kernels_.apply_affine({tree_->W.data(), preactivations_.size(), p, p, 1}, tree_->b.data(), 1,
                        z_.data(), preactivations_.data());
}

const RowBlockVector* SoftBlock::compute_leaf_weights() {
  kernels_.compute_path_probabilities(preactivations_.data(), gammas_of_tree_, tree_->depth,
                                      nodes_.data());
  return &nodes_[preactivations_.size()];
}

const RowBlockVector* SoftBlock::compute_log_leaf_weights() {
  kernels_.compute_log_path_probabilities(preactivations_.data(), gammas_of_tree_, tree_->depth,
                                          nodes_.data());
  return &nodes_[preactivations_.size()];
}

StridedWeights SoftBlock::get_leaf_slopes(std::size_t output) const {
  const std::size_t p = z_.size();
  return {tree_->leaf_slope.data() + output * p, tree_->leaf_count(), model_.output_count() * p,
          ensemble_.affine_outputs[output] ? p : 0, 1};
}

void SoftBlock::compute_leaf_means(std::size_t output, RowBlockVector* means) const {
  kernels_.apply_affine(get_leaf_slopes(output), tree_->leaf_mean.data() + output,
                        model_.output_count(), z_.data(), means);
}

void SoftBlock::add_means(RowBlockVector* sums) {
  const std::size_t m = model_.output_count();
  const RowBlockVector* weights = compute_leaf_weights();
  kernels_.add_linear({tree_->leaf_mean.data(), m, 1, tree_->leaf_count(), m}, weights, sums);
  for (std::size_t k = 0; k < m; ++k) {
    if (!ensemble_.affine_outputs[k]) continue;
    kernels_.apply_affine(transpose(get_leaf_slopes(k)), nullptr, 0, weights, slopes_.data());
    kernels_.add_products(slopes_.data(), z_.data(), z_.size(), sums[k]);
  }
}

void SoftBlock::add_gate_gradient(const RowBlockVector* weighted, RowBlockVector* gradient) {
  const std::size_t p = z_.size(), splits = preactivations_.size();
  adjoints_.resize(splits);
  std::copy_n(weighted, splits + 1, &nodes_[splits]);
  kernels_.backpropagate_gates(preactivations_.data(), gammas_of_tree_, tree_->depth, nodes_.data(),
                               adjoints_.data());
  kernels_.add_linear({tree_->W.data(), p, 1, splits, p}, adjoints_.data(), gradient);
}

void SoftBlock::add_slopes(std::size_t output, const RowBlockVector* factors, double scale,
                           RowBlockVector* gradient) {
  if (!ensemble_.affine_outputs[output]) return;
  kernels_.apply_affine(transpose(get_leaf_slopes(output)), nullptr, 0, factors, slopes_.data());
  for (std::size_t j = 0; j < slopes_.size(); ++j) {
    for (std::size_t r = 0; r < kBlockRows; ++r) gradient[j].at[r] += scale * slopes_[j].at[r];
  }
}

}  // namespace difftree::detail
