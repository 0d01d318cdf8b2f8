#include "training/soft_tree/priors.hpp"

#include <algorithm>

namespace difftree::detail {
namespace {

float compute_mean_square(const float* values, std::size_t count, float centre) {
  float total = 0;
  for (std::size_t i = 0; i < count; ++i) total += (values[i] - centre) * (values[i] - centre);
  return total / count;
}

float compute_variance(const float* values, std::size_t count) {
  float total = 0;
  for (std::size_t i = 0; i < count; ++i) total += values[i];
  return compute_mean_square(values, count, total / count);
}

}  // namespace

Priors::Priors(const SoftLayout& layout, double row_count, const TrainingOptions& options)
    : options_(options),
      weight_(static_cast<float>(1 / row_count)),
      split_weight_(layout.categorical ? std::min(options.classifier_prior_weight_per_row,
                                                  options.max_classifier_prior_weight / row_count)
                                       : 1 / row_count),
      nodes_(2 * layout.leaves),
      gradient_(layout.size) {}

void Priors::update(const FlatTree& tree, double progress) {
  const double ramp = std::min(progress / options_.split_prior_ramp_end, 1.0);
  if (tree.layout.splits > 0)
    compute_split_gradient(tree, static_cast<float>(split_weight_ * ramp));
  if (tree.layout.categorical) {
    for (std::size_t i = tree.get_leaf_index(0); i < tree.get_leaf_index(tree.layout.outputs);
         ++i) {
      gradient_[i] = weight_ * options_.logit_precision * tree.values[i];
    }
  } else {
    for (std::size_t k = 0; k < tree.layout.outputs; ++k) compute_gaussian_gradient(tree, k);
  }
}

void Priors::add_to(AlignedFloats& gradient) const {
  for (std::size_t i = 0; i < gradient_.size(); ++i) gradient[i] += gradient_[i];
}

void Priors::compute_split_gradient(const FlatTree& tree, float weight) {
  const std::size_t count = tree.layout.splits;
  for (std::size_t j = 0; j < tree.layout.inputs; ++j) {
    const std::size_t first = tree.get_slope_index(0, j);
    const float precision = options_.split_weights.compute_precision(
        compute_mean_square(&tree.values[first], count, 0));
    for (std::size_t i = first; i < first + count; ++i)
      gradient_[i] = weight * precision * tree.values[i];
  }
}

void Priors::compute_gaussian_gradient(const FlatTree& tree, std::size_t output) {
  compute_hierarchical_gradient(tree, tree.get_spread_index(output), options_.log_spread_precision);
  for (std::size_t j = 0; j < output; ++j) {
    compute_hierarchical_gradient(tree, tree.get_mixing_index(output, j),
                                  options_.mixing_precision);
  }
  for (std::size_t j = 0; j < tree.layout.inputs && tree.layout.affine; ++j) {
    const std::size_t first = tree.get_slope_index(tree.get_leaf_index(output), j);
    const float slope_variance = compute_variance(&tree.values[first], tree.layout.leaves);
    compute_hierarchical_gradient(tree, first,
                                  options_.leaf_slopes.compute_precision(slope_variance));
  }
}

// The penalty is precision / 2 * (a node's mean - its parent's)^2, summed over the nodes. A leaf's
// weight in a node's mean is 1 / (the node's leaf count).
void Priors::compute_hierarchical_gradient(const FlatTree& tree, std::size_t first,
                                           float precision) {
  const std::size_t leaves = tree.layout.leaves;
  float* nodes = nodes_.data();
  std::copy_n(&tree.values[first], leaves, nodes + leaves);
  for (std::size_t width = leaves / 2; width > 0; width /= 2) {
    for (std::size_t i = width; i < 2 * width; ++i)
      nodes[i] = (nodes[2 * i] + nodes[2 * i + 1]) / 2;
  }
  nodes[1] = 0;
  for (std::size_t width = 1; width < leaves; width *= 2) {
    const float factor = weight_ * precision * width / leaves;
    for (std::size_t i = width; i < 2 * width; ++i) {
      const float difference = factor * (nodes[2 * i] - nodes[2 * i + 1]);
      nodes[2 * i] = nodes[i] + difference;
      nodes[2 * i + 1] = nodes[i] - difference;
    }
  }
  std::copy_n(nodes + leaves, leaves, &gradient_[first]);
}

}  // namespace difftree::detail
