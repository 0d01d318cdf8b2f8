#pragma once

// The term of a soft tree's loss that matches the Jacobian of its mean to known derivatives.
//
// For one output, the Jacobian is sum_l reach_l A_l + sum_s c_s W_s, where c_s is the mean's slope
// in split s's form. With d the loss's slope in that Jacobian, the term's gradient is that of the
// mean's derivative along d, holding d fixed.

#include "kernels/targets/soft_pass.hpp"

namespace difftree::detail {
namespace {

class JacobianLoss {
 public:
  /// For pack v of the tile. It keeps the leaves' probabilities, so make it before the other
  /// backward stages.
  JacobianLoss(const Pass& pass, std::size_t v)
      : pass_(pass), layout_(pass.layout), work_(pass.work), v_(v) {
    for (std::size_t l = 0; l < layout_.leaves; ++l)
      get_leaf_probability(l) = work_.path_probabilities[layout_.leaves + l];
    for (std::size_t s = 0; s < layout_.splits; ++s) work_.curvature_adjoints[s] = 0.0F;
  }

  /// Call between the leaves' backward stage and the gates'. Returns d, as m q columns.
  [[gnu::noinline]] const float* add_to_leaves(const float* rows, const FloatPack& weight) const {
    const std::size_t q = layout_.inputs, m = layout_.outputs;
    float* mismatches = work_.mismatch + v_ * m * q * kRowsInBlock;
    for (std::size_t k = 0; k < m; ++k) {
      float* mismatch = mismatches + k * q * kRowsInBlock;
      const FloatPack target = load_column(pass_.get_targets(rows), k);
      compute_sensitivities(k, target);
      FloatPack squares(0.0F);
      for (std::size_t j = 0; j < q; ++j) {
        const FloatPack difference =
            compute_jacobian_entry(k, j) - load_column(pass_.get_targets(rows), m + k * q + j);
        difference.store(mismatch + j * kRowsInBlock);
        squares = fma(difference, difference, squares);
      }
      const float precision = pass_.batch.slope_precisions[k];
      const FloatPack factor =
          weight * (2 * pass_.batch.slope_weights[k] * precision) / (1.0F + squares * precision);
      for (std::size_t j = 0; j < q; ++j) {
        (load_column(mismatch, j) * factor).store(mismatch + j * kRowsInBlock);
      }
      compute_log_probability_rates(mismatch);
      backpropagate_to_leaves(k, target, mismatch);
    }
    return mismatches;
  }

  /// Call after the gates' backward stage.
  void add_to_splits() const {
    for (std::size_t s = 0; s < layout_.splits; ++s) {
      work_.form_tile[s * kTileStride + v_] += work_.curvature_adjoints[s];
      work_.sums[s] += work_.curvature_adjoints[s].sum_vectors();
    }
  }

 private:
  FloatPack& get_leaf_probability(std::size_t l) const {
    return work_.leaf_probability_tile[l * kTileStride + v_];
  }
  FloatPack& get_sensitivity(std::size_t k, std::size_t s) const {
    return work_.split_tile[(k * pad_to_lanes(layout_.splits) + s) * kTileStride + v_];
  }
  std::size_t get_leaf_form_index(std::size_t k, std::size_t l) const {
    return layout_.leaf_row + k * layout_.leaves + l;
  }
  FloatPack get_slope(std::size_t form, std::size_t j) const {
    return {pass_.slopes[j * layout_.sloped_rows + form]};
  }
  FloatPack compute_directional_derivative(std::size_t form, const float* direction) const {
    FloatPack sum(0.0F);
    for (std::size_t j = 0; j < layout_.inputs; ++j) {
      sum = fma(get_slope(form, j), load_column(direction, j), sum);
    }
    return sum;
  }

  // Subtracting the target from the means changes no derivative and keeps the sums small.
  void compute_sensitivities(std::size_t k, const FloatPack& target) const {
    FloatPack* subtree_errors = work_.subtree_errors;
    for (std::size_t l = 0; l < layout_.leaves; ++l) {
      subtree_errors[layout_.leaves + l] =
          get_leaf_probability(l) * (work_.forms[get_leaf_form_index(k, l)] - target);
    }
    for (std::size_t s = 0; s < layout_.splits; ++s) get_sensitivity(k, s) = 0.0F;
    for (std::size_t level = layout_.depth; level-- > 0;) {
      const FloatPack gamma(pass_.batch.gammas[level]);
      for (std::size_t node = std::size_t{1} << level, end = 2 * node; node < end; ++node) {
        const std::size_t s = layout_.tied ? level : node - 1;
        const FloatPack on_left = subtree_errors[2 * node], on_right = subtree_errors[2 * node + 1];
        subtree_errors[node] = on_left + on_right;
        get_sensitivity(k, s) += gamma * fms(subtree_errors[node], work_.forms[s], on_left);
      }
    }
  }

  FloatPack compute_jacobian_entry(std::size_t k, std::size_t j) const {
    FloatPack of_leaves(0.0F), of_gates(0.0F);
    for (std::size_t l = 0; l < layout_.leaves; ++l) {
      of_leaves = fma(get_slope(get_leaf_form_index(k, l), j), get_leaf_probability(l), of_leaves);
    }
    for (std::size_t s = 0; s < layout_.splits; ++s) {
      of_gates = fma(get_slope(s, j), get_sensitivity(k, s), of_gates);
    }
    return of_leaves + of_gates;
  }

  // Computes the derivative of each node's log-probability along `direction`. The sigmoid's second
  // derivative makes it depend on the forms of the splits above the node.
  void compute_log_probability_rates(const float* direction) const {
    FloatPack* rates = work_.log_rates;
    rates[1] = 0.0F;
    for (std::size_t level = 0, node = 1; level < layout_.depth; ++level) {
      const FloatPack gamma(pass_.batch.gammas[level]);
      for (const std::size_t end = 2 * node; node < end; ++node) {
        const std::size_t s = layout_.tied ? level : node - 1;
        const FloatPack left = work_.forms[s], right = 1.0F - left;
        const FloatPack rate = gamma * compute_directional_derivative(s, direction);
        rates[2 * node] = fnma(right, rate, rates[node]);
        rates[2 * node + 1] = fma(left, rate, rates[node]);
        work_.curvature_adjoints[s] = fnma(gamma * left * right * rate, work_.subtree_errors[node],
                                           work_.curvature_adjoints[s]);
      }
    }
  }

  void backpropagate_to_leaves(std::size_t k, const FloatPack& target,
                               const float* direction) const {
    for (std::size_t l = 0; l < layout_.leaves; ++l) {
      const std::size_t form = get_leaf_form_index(k, l), node = layout_.leaves + l;
      const FloatPack on_mean = get_leaf_probability(l) * work_.log_rates[node];
      work_.form_tile[form * kTileStride + v_] += on_mean;
      work_.sums[form] += on_mean.sum_vectors();
      work_.path_probabilities[node] +=
          get_leaf_probability(l) * compute_directional_derivative(form, direction) +
          on_mean * (work_.forms[form] - target);
    }
  }

  const Pass& pass_;
  const SoftLayout& layout_;
  const Workspace& work_;
  std::size_t v_;
};

}  // namespace
}  // namespace difftree::detail
