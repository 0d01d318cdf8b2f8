#include "linalg/ridge.hpp"

namespace difftree::detail {

std::optional<Matrix> solve_ridge(Matrix gram, VectorView ridge, Matrix right_sides,
                                  const JitterOptions& options) {
  for (std::size_t i = 0; i < ridge.size(); ++i) gram(i, i) += ridge[i];
  const JitteredCholesky result = factorize_with_jitter(gram, options);
  if (!result.succeeded()) return std::nullopt;
  for (std::size_t k = 0; k < right_sides.rows(); ++k) {
    cholesky_solve(result.factor, right_sides.row(k));
  }
  return right_sides;
}

}  // namespace difftree::detail
