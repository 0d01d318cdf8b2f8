#pragma once

// The three kinds of function that every fitted model is made of. Throughout: p inputs, m outputs.

#include <cstdint>
#include <vector>

#include "difftree/matrix.hpp"

namespace difftree {

/// A complete oblique tree with sigmoid gates, in standardised units (see InputSchema::scaling).
///
/// It has L = 2^depth leaves and N = L - 1 splits in breadth-first order: split i has children
/// 2i + 1 and 2i + 2, and goes right with probability sigmoid(gamma_level * (W_i . x + b_i)).
/// Crisp routing goes right iff W_i . x + b_i > 0. A split whose W_i is all zero sends every
/// point one way, which is how merged leaves are stored.
struct SoftTree {
  int depth = 0;
  bool tied = false;  ///< The splits of each level are identical.
  Matrix W;           ///< (N, p)
  Vector b;           ///< (N,)
  Vector log_gamma;   ///< (depth,)

  // Regression: leaf l is Gaussian with mean leaf_mean_l + leaf_slope_l x and covariance
  // exp(log_alpha) C_l C_l^T. Empty for a classifier.
  Matrix leaf_mean;      ///< (L, m)
  Matrix leaf_slope;     ///< (L * m, p), row l * m + k; zero for constant outputs.
  Matrix leaf_cholesky;  ///< (L * m, m): the C_l, lower triangular with a positive diagonal.
  double log_alpha = 0.0;

  Matrix leaf_logits;  ///< Classification: (L, classes). Empty for a regressor.

  std::size_t leaf_count() const { return std::size_t{1} << depth; }
  std::size_t split_count() const { return leaf_count() - 1; }
  bool operator==(const SoftTree&) const = default;
};

/// A crisp oblique tree of any shape with affine leaves, in the user's units.
///
/// A split sends x left iff normal . x <= threshold, where the products are added in input order,
/// starting from 0, without fused multiply-add.
struct AffineTree {
  /// Splits and leaves are referred to by one integer: s >= 0 is split s, and ~l < 0 is leaf l.
  using Link = std::int32_t;
  static bool is_leaf(Link link) { return link < 0; }
  static std::size_t leaf_of(Link link) { return static_cast<std::size_t>(~link); }
  static Link link_to_leaf(std::size_t leaf) { return ~static_cast<Link>(leaf); }

  // Splits. Split 0 is the root, and a split comes before its children.
  Matrix normals;                       ///< (S, p)
  Vector thresholds;                    ///< (S,)
  std::vector<Link> left;               ///< (S,)
  std::vector<Link> right;              ///< (S,)
  std::vector<std::int64_t> split_ids;  ///< (S,): what users see; breadth-first for a soft tree.

  // The S + 1 leaves, from left to right.
  Matrix slopes;                        ///< ((S + 1) * m, p), row l * m + k.
  Matrix intercepts;                    ///< (S + 1, m)
  Matrix covariances;                   ///< ((S + 1) * m, m): calibrated noise. May be empty.
  std::vector<std::int64_t> leaf_ids;   ///< (S + 1,): what `apply` returns.
  std::vector<std::int64_t> leaf_rows;  ///< (S + 1,): training rows held. Empty if unknown.

  Link root() const { return thresholds.empty() ? link_to_leaf(0) : 0; }
  std::size_t split_count() const { return thresholds.size(); }
  std::size_t leaf_count() const { return intercepts.rows(); }
  std::size_t input_count() const { return slopes.cols(); }
  std::size_t output_count() const { return intercepts.cols(); }
  bool operator==(const AffineTree&) const = default;
};

/// A feed-forward ReLU network in the user's units. A hinge model has one hidden layer.
///
/// Think of one vector of values: the p inputs, then the units of each hidden layer in turn. A
/// layer reads the stretch of it that starts at `first_source` and ends just before its own units:
/// the previous layer alone in a plain network, or everything from 0 with skip connections.
struct ReluNetwork {
  struct Layer {
    std::size_t first_source = 0;
    Matrix weights;  ///< (units, values read)
    Vector bias;     ///< (units,)
    /// Hidden layers: empty, or one half-width e >= 0 per unit. Where |h| < e the unit gives
    /// (h + e)^2 / (4 e) in place of max(0, h), which makes its slope continuous.
    Vector bands;

    std::size_t units() const { return bias.size(); }
    bool operator==(const Layer&) const = default;
  };

  std::size_t input_count = 0;
  std::vector<Layer> hidden;
  Layer output;  ///< Linear.

  std::size_t output_count() const { return output.units(); }
  std::size_t hidden_units() const;
  /// Whether any unit has a band, so that the network is not piecewise affine.
  bool is_smoothed() const;
  bool operator==(const ReluNetwork&) const = default;
};

}  // namespace difftree
