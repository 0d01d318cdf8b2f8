#pragma once

// A constraint on a network at one point or activation pattern. Such a cut is linear in the output
// layer, and differentiable in the hidden layers.

#include <vector>

#include "training/constrained/scaled_constraints.hpp"
#include "training/network/net.hpp"

namespace difftree::detail {

/// Requires outputs . (output layer * features) + constant <= 0. The features are the network's
/// values at `point`, their tangents for a slope, or `point` itself for a condition on the output
/// layer alone, whose kind is curvature.
struct NetworkCut {
  const ShapeConstraint* constraint = nullptr;
  Vector point;         ///< Empty for a pattern that no point is known to have.
  Vector slopes;        ///< For a slope: those of the units, indexed like the values.
  int stale_count = 0;  ///< The updates since `point` last had that pattern.
};

/// Evaluates cuts on a Net with skip connections, which it refers to.
class CutEvaluator {
 public:
  explicit CutEvaluator(const Net& net);

  /// Sets features() and slopes() to the values at x and to the units' slopes there.
  void evaluate_point(VectorView x);
  /// Returns the excess, and sets features().
  double evaluate_cut(const NetworkCut& cut);
  /// After either: the derivatives of weights . outputs with respect to each value.
  VectorView backpropagate(VectorView weights);
  /// After evaluate_cut: adds `factor` times the excess's gradient with respect to the weights.
  void add_gradient(const NetworkCut& cut, double factor, VectorSpan gradient);
  /// weights . (output layer * features())
  double combine_outputs(VectorView weights) const;

  const Vector& features() const { return features_; }
  const Vector& slopes() const { return slopes_; }

 private:
  const Net& net_;
  Vector features_;
  Vector slopes_;
  Vector adjoints_;
};

/// The cuts of value and slope constraints that are violated, or nearly so.
class CutPool {
 public:
  /// Refers to both. `constraints` holds inequalities on values and slopes.
  CutPool(std::span<const ShapeConstraint> constraints, const ConstraintSpace& space);

  /// Adds the cuts that `net` violates at random points and near the current cuts, and
  /// drops the cuts with the most slack. Returns the largest excess.
  double resample(const Net& net, Random& random);
  /// `unit_slopes` is empty unless `point` is.
  void add_cut(const Net& net, std::size_t constraint, const Vector& point, VectorView unit_slopes);

  std::vector<NetworkCut> list_cuts() const;
  void clear() { cuts_.assign(cuts_.size(), {}); }

 private:
  std::span<const ShapeConstraint> constraints_;
  const ConstraintSpace& space_;
  std::vector<std::vector<NetworkCut>> cuts_;  // For each constraint.
};

}  // namespace difftree::detail
