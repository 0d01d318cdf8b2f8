#pragma once

// Unconstrained parameters for the networks that a MaxDecomposition proves convex.
//
// The parameters of a unit or an output are its weights on the inputs and its coefficients on the
// basis functions of that decomposition. A convex output has the square roots of its coefficients
// instead. The negative part of a unit's coefficient is smoothed to an upper bound, which makes the
// weights differentiable in the parameters and preserves convexity.

#include <vector>

#include "training/network/net.hpp"

namespace difftree::detail {

/// A weighted sum of outputs that is convex for all parameters.
struct ConvexSum {
  Vector outputs;
  std::vector<std::size_t> units;  ///< The hidden units that it may read.
  /// The output whose parameters are the square roots. No earlier sum contains it.
  std::size_t pivot = 0;
};

/// Parameters are indexed like the weights of a Net with skip connections. If no unit is convex,
/// they are the weights.
class ConvexParameterization {
 public:
  /// `is_zero` marks the weights that must stay 0, and `is_convex` the hidden units that have a
  /// basis function. `smoothing` is the positive width over which negative parts are smoothed.
  ConvexParameterization(const Net& net, std::vector<ConvexSum> sums, std::vector<bool> is_zero,
                         std::vector<bool> is_convex, double smoothing);

  /// Raises the coefficients of each sum to at least `min_coefficient`.
  Vector compute_parameters(VectorView weights, double min_coefficient);
  /// (units, units): the coefficients of an output, as linear forms of its weights on the units.
  Matrix compute_coefficient_forms(VectorView weights);
  const Vector& compute_weights(VectorView parameters);

  // The following convert derivatives with respect to the result of the last compute_weights.
  void transform_gradient(VectorSpan gradient) const { backpropagate_rows(gradient, nullptr); }
  /// `curvature` is a lower triangle, and `gradient` is not yet transformed.
  void transform_curvature(Matrix& curvature, Vector gradient) const;

 private:
  /// The weights of a unit or an output on the hidden units.
  struct WeightRange {
    std::size_t first;
    std::size_t count;
  };

  std::size_t get_output_weight(std::size_t output, std::size_t unit) const {
    return ranges_[is_convex_.size() + output].first + unit;
  }
  bool has_basis_function(std::size_t reader) const {
    return reader < is_convex_.size() && is_convex_[reader];
  }
  double combine_coefficients(const ConvexSum& sum, std::size_t unit) const;
  double compute_negative_part(std::size_t weight) const;
  void add_offset(Vector& target, std::size_t first, double factor, std::size_t unit) const;
  void update_offset(std::size_t reader);
  void decompose_weights(VectorView weights);
  void backpropagate_rows(VectorSpan rows, Vector* second_derivatives) const;

  std::vector<ConvexSum> sums_;
  std::vector<bool> is_zero_;
  std::vector<bool> is_convex_;
  double smoothing_;
  std::vector<WeightRange> ranges_;  // Of the units, then the outputs; empty if no unit is convex.
  Vector parameters_;
  Vector coefficients_;
  Vector offsets_;  // The weights of each basis function on the earlier units.
  Vector weights_;
};

}  // namespace difftree::detail
