#pragma once

#include "base/monitor.hpp"
#include "difftree/matrix.hpp"

namespace difftree::detail {

/// A fitted smooth function of standardised inputs: the teacher in distillation.
class SmoothRegressor {
 public:
  virtual ~SmoothRegressor() = default;

  /// (rows of X, m)
  virtual Matrix predict(const Matrix& X, Monitor& monitor) const = 0;
};

}  // namespace difftree::detail
