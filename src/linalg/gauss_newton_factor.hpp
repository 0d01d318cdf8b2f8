#pragma once

#include <optional>
#include <vector>

#include "base/monitor.hpp"
#include "difftree/matrix.hpp"
#include "linalg/triangular_blocks.hpp"

namespace difftree::detail {

/// The fraction of each diagonal entry that covers the round-off of single precision.
inline constexpr double kRoundOffDamping = 1e-6;

/// The Cholesky factor of a damped Gauss-Newton matrix, in the single precision of its sums.
class GaussNewtonFactor {
 public:
  /// With a `monitor`, it runs on that one's threads.
  explicit GaussNewtonFactor(Monitor* monitor = nullptr) : blocks_(monitor) {}

  /// Reads the lower triangle, and adds kRoundOffDamping and `damping` times the mean diagonal
  /// entry. Raises that damping until the factorisation succeeds, which it does for every finite
  /// matrix with a positive trace, and returns it.
  std::optional<double> factorize(const Matrix& curvature, double damping);

  /// b <- A^-1 b, for the damped matrix A.
  void solve(VectorSpan b) const;
  /// The diagonal of A^-1. This and the next are all zero after a failed factorisation.
  Vector compute_inverse_diagonal() const;
  /// An upper triangular R such that R R^T is A^-1.
  Matrix compute_inverse_root() const;

 private:
  struct alignas(64) CacheLine {
    float entries[TriangularBlocks<float>::kColumnMultiple];
  };

  std::vector<CacheLine> invert_factor() const;

  TriangularBlocks<float> blocks_;
  std::size_t size_ = 0;
  std::size_t padded_size_ = 0;    ///< The identity extends the matrix to whole cache lines.
  std::vector<CacheLine> factor_;  ///< L^T; unspecified below the diagonal.
  bool is_valid_ = false;
};

}  // namespace difftree::detail
