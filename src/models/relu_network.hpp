#pragma once

// Evaluating a ReluNetwork at one point.

#include "difftree/model_parts.hpp"

namespace difftree::detail {

/// max(0, h), rounded off by a parabola where |h| < band.
inline double evaluate_smooth_hinge(double h, double band) {
  if (h >= band) return h;
  return h <= -band ? 0.0 : (h + band) * (h + band) / (4 * band);
}

/// Its derivative in h; 0 at the kink of a plain hinge.
inline double evaluate_smooth_hinge_slope(double h, double band) {
  if (h <= -band) return 0.0;
  return h >= band ? 1.0 : (h + band) / (2 * band);
}

inline double get_band(const ReluNetwork::Layer& layer, std::size_t unit) {
  return layer.bands.empty() ? 0.0 : layer.bands[unit];
}

/// Holds the workspace for one thread, and a reference to the network.
class NetworkEvaluator {
 public:
  explicit NetworkEvaluator(const ReluNetwork& network);

  /// The outputs at x, valid until the next call.
  VectorView evaluate(VectorView x);
  /// Each hidden unit's input at the point last evaluated, layer after layer.
  VectorView preactivations() const { return preactivations_; }
  /// The gradient (p,) of one output at the point last evaluated.
  void gradient(std::size_t output, VectorSpan result);

 private:
  const ReluNetwork& network_;
  Vector values_;  // The inputs, then the hidden units.
  Vector preactivations_;
  Vector outputs_;
  Vector adjoints_;
};

}  // namespace difftree::detail
