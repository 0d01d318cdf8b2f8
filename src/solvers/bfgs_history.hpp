#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "difftree/matrix.hpp"

namespace difftree::detail {

/// The BFGS updates of an inverse Hessian that the most recent steps imply.
class BfgsHistory {
 public:
  explicit BfgsHistory(std::size_t capacity) : capacity_(capacity) {}

  bool empty() const { return updates_.empty(); }
  void clear() { updates_.clear(); }

  /// Records a step and the change of the gradient over it. Returns false, and records nothing, if
  /// the curvature along the step is not positive.
  bool add_step(Vector step, Vector gradient_change);

  /// The scalar inverse Hessian that matches the last step. Requires !empty().
  double estimate_inverse_curvature() const;

  /// Multiplies `direction` by the updated inverse Hessian, using the two-loop recursion (Nocedal
  /// and Wright, Numerical Optimization, algorithm 7.4). `apply_initial` multiplies its argument in
  /// place by the inverse Hessian before any update.
  void apply(VectorSpan direction, const std::function<void(VectorSpan)>& apply_initial);

 private:
  struct Update {
    Vector step;
    Vector gradient_change;
    double curvature;    // step . gradient_change
    double coefficient;  // Workspace of `apply`.
  };
  std::size_t capacity_;
  std::vector<Update> updates_;
};

}  // namespace difftree::detail
