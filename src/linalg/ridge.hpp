#pragma once

// Regularised normal equations.

#include <optional>

#include "linalg/cholesky.hpp"

namespace difftree::detail {

/// Solves (gram + diag(ridge)) x = b for each row b of `right_sides`, and returns the solutions as
/// rows. Reads the lower triangle of `gram`; an empty `ridge` is zero. Returns nothing if the
/// matrix is not positive definite with the jitter that `options` allows.
std::optional<Matrix> solve_ridge(Matrix gram, VectorView ridge, Matrix right_sides,
                                  const JitterOptions& options = {});

}  // namespace difftree::detail
