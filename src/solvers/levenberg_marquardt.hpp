#pragma once

#include <cstddef>

#include "base/monitor.hpp"
#include "difftree/matrix.hpp"

namespace difftree::detail {

/// Half a sum of squares, as a function of the parameters x.
class LeastSquares {
 public:
  virtual ~LeastSquares() = default;
  /// The cost at x. Writes its gradient too.
  virtual double evaluate(VectorView x, VectorSpan gradient) = 0;
  /// The Gauss-Newton matrix J^T J at x; only its lower triangle is read.
  virtual Matrix compute_curvature(VectorView x) = 0;
};

struct LevenbergMarquardtOptions {
  int iterations = 50;  ///< Each forms and factors one Gauss-Newton matrix.
  /// Quasi-Newton steps that reuse each factor. A gradient is far cheaper than the matrix, and the
  /// steps recover the curvature that Gauss-Newton omits.
  int extra_steps = 8;
  /// Stops after two iterations in a row that lower the cost by less than this fraction.
  double tolerance = 1e-4;
  /// Added to the diagonal at first, as a fraction of its mean.
  double damping = 1e-3;
  Monitor* monitor = nullptr;  ///< If given, the factorisations run on its threads.
};

struct LevenbergMarquardtSummary {
  double cost = 0.0;
  double damping = 0.0;  ///< The final value, to warm-start a later run.
  int iterations = 0;
  Matrix curvature;  ///< At the start of the last iteration.
};

/// Minimises from x; the cost never increases.
LevenbergMarquardtSummary minimize_levenberg_marquardt(LeastSquares& problem, Vector& x,
                                                       const LevenbergMarquardtOptions& options);

}  // namespace difftree::detail
