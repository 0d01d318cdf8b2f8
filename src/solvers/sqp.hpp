#pragma once

// Sequential quadratic programming for small dense problems: damped BFGS and a line search on the
// L1 merit function (Nocedal and Wright, Numerical Optimization, algorithm 18.3).

#include <cstddef>
#include <functional>

#include "difftree/matrix.hpp"

namespace difftree::detail {

struct SqpEvaluation {
  double objective = 0.0;
  Vector gradient;     ///< (variables,)
  Vector constraints;  ///< (constraints,): the equalities c == 0, then the inequalities c <= 0.
  Matrix jacobian;     ///< (constraints, variables)
};

/// Fills an evaluation that has its final shape and holds zeros. A value that is not finite
/// shortens the step.
using SqpFunction = std::function<void(VectorView x, SqpEvaluation& evaluation)>;

struct SqpOptions {
  std::size_t constraint_count = 0;
  std::size_t equality_count = 0;  ///< At most `constraint_count`.
  int max_evaluations = 40;
  double first_step = 0.1;  ///< The largest change of a variable in the first unconstrained step.
  double step_tolerance = 1e-6;  ///< Stop when no variable would change by more.
  /// Stop at a feasible point when the objective is predicted to decrease by less.
  double value_tolerance = 0.0;
};

/// Minimises from x within lo <= x <= hi, and returns the evaluation at the final x. If the
/// constraints are inconsistent, it minimises their violation.
SqpEvaluation minimize_sqp(const SqpFunction& function, VectorView lo, VectorView hi, VectorSpan x,
                           const SqpOptions& options);

}  // namespace difftree::detail
