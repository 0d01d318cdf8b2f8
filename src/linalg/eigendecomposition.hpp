#pragma once

#include "difftree/matrix.hpp"

namespace difftree::detail {

struct SymmetricEigen {
  Vector values;   ///< Ascending.
  Matrix vectors;  ///< Row i is the unit eigenvector of values[i].
};
/// Reads the lower triangle of A. The errors are a few epsilons times the size and the norm of A.
/// The values are NaN if an entry is not finite.
SymmetricEigen decompose_symmetric(const Matrix& A);

/// The largest singular value, to a relative error of a few epsilons times the size.
double compute_spectral_norm(MatrixView A);

}  // namespace difftree::detail
