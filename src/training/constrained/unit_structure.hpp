#pragma once

// Constraints that a network meets by the form of its weights.
//
// A convex output has non-negative coefficients in the network's MaxDecomposition. An output with a
// fixed slope along a direction reads only units that are constant along it.

#include <optional>
#include <vector>

#include "training/constrained/convex_parameterization.hpp"
#include "training/constrained/network_cuts.hpp"

namespace difftree::detail {

/// Assigns each hidden unit of a Net with skip connections to an output, whose structural
/// constraints it then meets.
class UnitStructure {
 public:
  UnitStructure(const Net& net, std::span<const ShapeConstraint> constraints);

  bool empty() const { return conditions_.empty(); }
  /// 1 if the output alone must be convex, -1 if concave, and otherwise 0.
  double get_curvature_sign(std::size_t output) const;
  /// As in ConvexParameterization. Lowering it keeps a network convex.
  void set_smoothing(double smoothing) { smoothing_ = smoothing; }

  /// For each weight, whether it must be 0.
  std::vector<bool> find_zero_weights(const Net& net) const;
  ConvexParameterization make_parameterization(const Net& net) const;
  /// The conditions on the output layer, for the present hidden layers. They refer to this object.
  /// With `omits_parameterized`, only those that the parameterisation does not imply.
  std::vector<NetworkCut> list_cuts(const Net& net, bool omits_parameterized) const;
  /// Sets the zero weights, and the negative coefficients of the parameterised sums, to 0.
  void clip_weights(Net& net) const;
  /// Makes one unit's weights on the inputs orthogonal to its excluded oblique directions.
  void project_input_weights(std::size_t layer, std::size_t unit, VectorSpan weights) const;
  /// The same for every unit, in the weights of `net` or in a gradient.
  void project_weights(const Net& net, VectorSpan weights) const;
  /// The same on both sides of a matrix that is given by its lower triangle.
  void project_curvature(const Net& net, Matrix& curvature) const;

  /// Appends a unit with weights of 0, for the output that has the fewest.
  void add_unit(Net& net, std::size_t layer);
  /// Removes the units that no weight reads.
  void remove_unused_units(Net& net);

 private:
  struct Requirements {
    bool is_convex = false;
    /// Ascending. Indices from the input count on stand for oblique directions.
    std::vector<std::size_t> excluded_inputs;
  };

  struct Condition {
    ShapeConstraint sum;  ///< Its `outputs` may read only the units that meet `requirements`.
    Requirements requirements;
    std::optional<std::size_t> pivot;  ///< As in ConvexSum, if it is parameterised.
  };

  void select_pivots();
  std::size_t select_owner() const;
  bool meets_requirements(std::size_t layer, std::size_t unit, const Requirements& required) const;
  std::vector<std::size_t> list_allowed_units(const Requirements& required) const;

  std::vector<Condition> conditions_;
  std::vector<Requirements> requirements_;          // Of each output.
  std::vector<std::vector<std::size_t>> owners_;    // The output of each unit, by layer.
  std::vector<std::vector<Vector>> oblique_bases_;  // Of each output.
  double smoothing_ = 1e-3;
};

}  // namespace difftree::detail
