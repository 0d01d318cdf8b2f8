#pragma once

// A problem's variables to first order around one point.

#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// A row is active if its slack is below this fraction of its range over the box.
inline constexpr double kActiveTolerance = 1e-7;

struct LocalLinearization {
  Vector values;     ///< Of every variable of the LinearProblem.
  Matrix gradients;  ///< (outputs + terms, p): of each variable after the features.
  /// The linearisation holds for the steps d with kinks . d <= 0: the splits, units and terms that
  /// switch at this point.
  Matrix kinks;
  bool has_gradients = true;  ///< False for a tree ensemble, whose outputs' gradients are left 0.

  /// The gradient (p,) of an expression in the problem's variables.
  Vector compute_gradient(const AffineExpression& expression) const;
};

/// At the features x, with the outputs y. An output that y lacks is computed by the network.
LocalLinearization linearize_problem(const Model& model, const LinearProblem& problem, VectorView x,
                                     VectorView y);

}  // namespace difftree::detail
