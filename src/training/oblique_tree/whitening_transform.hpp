#pragma once

#include "difftree/matrix.hpp"

namespace difftree::detail::crisp {

/// Coordinates z = L^-1 (x - mean), in which a node's rows have mean 0 and unit covariance. Planes
/// are (1 + q,), offset first.
class WhiteningTransform {
 public:
  /// Reads the lower triangle of `covariance`, which may be singular.
  WhiteningTransform(VectorView mean, const Matrix& covariance);

  /// Each rewrites a plane in place.
  void convert_to_whitened(VectorSpan plane) const;
  void convert_to_original(VectorSpan plane) const;
  /// From a gradient in the original plane to the gradient in the whitened one.
  void convert_gradient_to_whitened(VectorSpan gradient) const;

 private:
  Vector mean_;
  Matrix lower_;
  Matrix inverse_;  // Row j is column j of L^-1.
};

}  // namespace difftree::detail::crisp
