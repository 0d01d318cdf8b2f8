#pragma once

// A network as one list of units. Its values are the p inputs, followed by the units' outputs.

#include <vector>

#include "base/vectors.hpp"
#include "difftree/model_parts.hpp"

namespace difftree::detail {

/// bias + weights . values[first:]. It does not own the weights.
struct AffineFormView {
  VectorView weights;
  std::size_t first = 0;
  double bias = 0.0;

  std::size_t end() const { return first + weights.size(); }
  double operator()(VectorView values) const { return dot(weights, values.subspan(first)) + bias; }
};

/// lo <= form <= hi, where a side may be infinite.
struct AffineConstraintView {
  AffineFormView form;
  double lo = -kInfinity;
  double hi = kInfinity;
};

/// Views the weights of a network, which must outlive it.
struct FlatNetwork {
  explicit FlatNetwork(const ReluNetwork& network);

  std::size_t inputs = 0;
  std::vector<AffineFormView> preactivations;  ///< One per hidden unit.
  Vector bands;
  std::vector<AffineFormView> outputs;
  /// Hidden layer l has the units from layer_starts[l] up to layer_starts[l + 1].
  std::vector<std::size_t> layer_starts;
  std::size_t weight_count = 0;
  bool smoothed = false;
  /// The round-off of a sum over the values is at most this times the sum of its absolute terms.
  double relative_round_off = 0.0;

  std::size_t unit_count() const { return preactivations.size(); }
  std::size_t value_count() const { return inputs + unit_count(); }
  std::size_t layer_count() const { return layer_starts.size() - 1; }
  /// Whether a unit is not affine for preactivations in [lo, hi].
  bool is_unstable(std::size_t unit, double lo, double hi) const {
    return lo < bands[unit] && hi > -bands[unit];
  }
};

/// The network at one point.
struct NetworkPoint {
  Vector values;
  Vector preactivations;
  Vector errors;  ///< Per value: a bound on its round-off, which also bounds its preactivation's.

  void evaluate(const FlatNetwork& network, VectorView x);
  /// Also fills `errors`.
  void evaluate_with_errors(const FlatNetwork& network, VectorView x);
};

/// Backpropagates `adjoints`, one per value, through the units with the given `slopes`. Afterwards
/// the first p entries are the gradient, and the others the derivatives with respect to the units'
/// outputs.
void backpropagate_adjoints(const FlatNetwork& network, VectorView slopes, VectorSpan adjoints);

/// Fills the first `units` rows of `gradients`, (units, p), with the preactivations' gradients.
void compute_preactivation_gradients(const FlatNetwork& network, VectorView slopes,
                                     std::size_t units, Matrix& gradients);

/// Sets `coefficients`, one for each value, to those of `form`.
void expand_coefficients(const AffineFormView& form, VectorSpan coefficients);

}  // namespace difftree::detail
