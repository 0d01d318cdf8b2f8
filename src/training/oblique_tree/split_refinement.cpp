#include "training/oblique_tree/split_refinement.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/vectors.hpp"
#include "solvers/lbfgs.hpp"
#include "training/oblique_tree/whitening_transform.hpp"

namespace difftree::detail::crisp {
namespace {

// One hyperplane. Its variables times `variable_scale` are a whitened plane of arbitrary norm.
struct SplitParameterization {
  WhiteningTransform whitening;
  double variable_scale;
  bool is_axis_aligned = false;
};

// The splits of a tree as one vector of well-scaled variables.
class SplitVariables {
 public:
  SplitVariables(const Node& root, const ColumnMajorDataset& dataset,
                 const RefinementOptions& refinement, Evaluator& evaluator)
      : size_(1 + dataset.problem().inputs), width_(refinement.width) {
    const bool tied = dataset.problem().tied;
    std::map<std::size_t, std::size_t> group_indices;
    const auto add_split = [&](const Node& node, VectorView mean, Matrix& covariance) {
      const std::size_t next = groups_.size();
      split_groups_.push_back(tied ? group_indices.emplace(node.tie_group, next).first->second
                                   : next);
      if (split_groups_.back() < next) return;
      // The curvature of the error in an untied split grows with the error of its subtree.
      const double error_fraction =
          tied ? 1.0 : (node.error + 1e-3 * root.error * node.weight / root.weight) / root.error;
      groups_.push_back(
          {tied && next > 0 ? groups_[0].whitening : WhiteningTransform(mean, covariance),
           1 / std::sqrt(std::max(error_fraction, 1e-6)), node.is_axis_aligned});
      Vector plane = node.plane;
      groups_.back().whitening.convert_to_whitened(plane);
      scale(plane, 1 / (compute_normal_length(plane) * groups_.back().variable_scale));
      values_.insert(values_.end(), plane.begin(), plane.end());
    };
    evaluator.visit_input_moments(root, dataset, add_split);
    planes_.resize(values_.size());
    gates_.resize(split_groups_.size() * size_);
    gate_gradient_.resize(gates_.size());
  }

  VectorSpan values() { return values_; }
  double get_max_variable_scale() const {
    return std::ranges::max_element(groups_, {}, &SplitParameterization::variable_scale)
        ->variable_scale;
  }
  double* get_gate_gradient() { return gate_gradient_.data(); }

  const float* compute_gates(VectorView x) {
    for (std::size_t h = 0; h < groups_.size(); ++h) {
      const VectorSpan plane = get_plane(planes_, h);
      std::ranges::copy(x.subspan(h * size_, size_), plane.begin());
      scale(plane, 1 / (compute_normal_length(plane) * width_));
      groups_[h].whitening.convert_to_original(plane);
    }
    for (std::size_t s = 0; s < split_groups_.size(); ++s) {
      std::ranges::copy(get_plane(planes_, split_groups_[s]), &gates_[s * size_]);
    }
    return gates_.data();
  }

  // From get_gate_gradient() to the gradient in x.
  void backpropagate(VectorView x, VectorSpan gradient) {
    std::ranges::fill(gradient, 0.0);
    for (std::size_t s = 0; s < split_groups_.size(); ++s) {
      add_scaled(get_plane(gradient, split_groups_[s]), 1.0, get_plane(gate_gradient_, s));
    }
    for (std::size_t h = 0; h < groups_.size(); ++h) {
      const VectorSpan plane_gradient = get_plane(gradient, h);
      const VectorView plane = x.subspan(h * size_, size_);
      const double length = compute_normal_length(plane);
      groups_[h].whitening.convert_gradient_to_whitened(plane_gradient);
      add_scaled(plane_gradient.subspan(1), -dot(plane_gradient, plane) / square(length),
                 plane.subspan(1));
      if (groups_[h].is_axis_aligned) std::ranges::fill(plane_gradient.subspan(1), 0.0);
      scale(plane_gradient, 1 / (length * width_));
    }
  }

  void store_planes(Node& root) {
    compute_gates(values_);
    std::size_t split = 0;
    visit_splits(root, [&](Node& node) {
      const VectorView moved = get_plane(planes_, split_groups_[split++]);
      for (std::size_t j = 0; j < size_; ++j) {
        if (j == 0 || !node.is_axis_aligned || node.plane[j] != 0) node.plane[j] = moved[j];
      }
    });
  }

 private:
  static double compute_normal_length(VectorView plane) {
    return std::max(norm(plane.subspan(1)), 1e-30);
  }
  VectorSpan get_plane(VectorSpan all, std::size_t index) const {
    return all.subspan(index * size_, size_);
  }

  std::size_t size_;
  double width_;
  std::vector<SplitParameterization> groups_;
  std::vector<std::size_t> split_groups_;  // For each split, in depth-first order.
  Vector values_;
  Vector planes_;
  std::vector<float> gates_;
  Vector gate_gradient_;
};

}  // namespace

double refine_splits(Node& root, ColumnMajorDataset& grouped, const RefinementOptions& refinement,
                     Evaluator& evaluator) {
  if (root.is_leaf()) return root.error;
  SplitVariables variables(root, grouped, refinement, evaluator);
  const VectorSpan x = variables.values();
  grouped = evaluator.group_rows_by_leaf(root, grouped, variables.compute_gates(x));
  const auto objective = [&](VectorView trial, VectorSpan gradient) {
    const double error = evaluator.compute_soft_error(root, grouped, variables.compute_gates(trial),
                                                      variables.get_gate_gradient());
    variables.backpropagate(trial, gradient);
    evaluator.add_work(40.0 * trial.size());
    return error;
  };
  LbfgsOptions options;
  options.max_evaluations = refinement.evaluations;
  options.memory = 8;
  options.first_step = 0.3 * refinement.width / variables.get_max_variable_scale();
  options.max_step = 0.5;
  options.tolerance = refinement.tolerance;
  const double error = minimize_lbfgs(objective, x, options).value;
  variables.store_planes(root);
  evaluator.evaluate_tree(root, grouped, false);
  return error;
}

}  // namespace difftree::detail::crisp
