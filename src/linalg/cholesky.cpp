#include "linalg/cholesky.hpp"

#include <algorithm>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/products.hpp"
#include "linalg/triangular_blocks.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kTransposeBlockSize = 8;

// Swaps the two triangles of a square matrix, in blocks that stay in the cache.
void transpose_in_place(Matrix& A) {
  const std::size_t n = A.rows();
  for (std::size_t left = 0; left < n; left += kTransposeBlockSize) {
    for (std::size_t i = left; i < n; ++i) {
      for (std::size_t j = left; j < std::min(left + kTransposeBlockSize, i); ++j)
        std::swap(A(i, j), A(j, i));
    }
  }
}

}  // namespace

// It factorises the transpose, in which every update runs along rows.
bool cholesky(Matrix& A, Monitor* monitor) {
  if (A.empty()) return true;
  transpose_in_place(A);
  if (!TriangularBlocks<double>(monitor).factorize_rows({A.data(), A.rows()}, 0, A.rows()))
    return false;
  for (std::size_t i = 0; i < A.rows(); ++i) std::ranges::fill(A.row(i).first(i), 0.0);
  transpose_in_place(A);
  return true;
}

void solve_lower(const Matrix& L, VectorSpan b) {
  constexpr std::size_t kMinSimdLength = 32;
  for (std::size_t i = 0; i < b.size(); ++i) {
    const VectorView solved = b.first(i);
    b[i] -= i < kMinSimdLength ? dot(solved, L.row(i)) : dot_simd(solved, L.row(i));
    b[i] /= L(i, i);
  }
}

void solve_lower_transposed(const Matrix& L, VectorSpan b) {
  for (std::size_t i = b.size(); i-- > 0;) {
    b[i] /= L(i, i);
    add_scaled(b.first(i), -b[i], L.row(i));
  }
}

void cholesky_solve(const Matrix& L, VectorSpan b) {
  solve_lower(L, b);
  solve_lower_transposed(L, b);
}

Matrix invert_transposed(const Matrix& L, Monitor* monitor) {
  Matrix inverse(L.rows(), L.rows());
  TriangularBlocks<double>(monitor).invert({L.data(), L.rows()}, false, {inverse.data(), L.rows()});
  transpose_in_place(inverse);
  return inverse;
}

double compute_mean_diagonal(const Matrix& A) {
  double mean = 0.0;
  for (std::size_t i = 0; i < A.rows(); ++i) mean += A(i, i) / A.rows();
  return mean;
}

bool raise_jitter_until(const std::function<bool(double)>& succeeds, const JitterOptions& options,
                        double& jitter) {
  while (!succeeds(jitter)) {
    const double next_jitter = std::max(options.growth * jitter, options.minimum);
    // The slack admits a `maximum` that the repeated product exceeds by round-off.
    if (!(next_jitter <= options.maximum * (1 + 1e-9))) return false;
    jitter = next_jitter;
  }
  return true;
}

JitteredCholesky factorize_with_jitter(const Matrix& A, const JitterOptions& options,
                                       Monitor* monitor) {
  const double shared_scale =
      options.scale == JitterScale::absolute ? 1.0 : compute_mean_diagonal(A);
  Matrix factor;
  const auto try_jitter = [&](double jitter) {
    factor = A;
    for (std::size_t i = 0; i < A.rows(); ++i) {
      factor(i, i) +=
          jitter * (options.scale == JitterScale::diagonal_entry ? A(i, i) : shared_scale);
    }
    return cholesky(factor, monitor);
  };
  double jitter = options.initial;
  if (!raise_jitter_until(try_jitter, options, jitter))
    return {FactorizationStatus::not_positive_definite, jitter, Matrix()};
  return {FactorizationStatus::success, jitter, std::move(factor)};
}

}  // namespace difftree::detail
