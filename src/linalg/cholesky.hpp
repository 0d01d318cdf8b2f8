#pragma once

// The dense Cholesky factorisation, and triangular solves with its factor L. A function
// that is given a monitor runs on its threads.

#include <functional>

#include "base/monitor.hpp"
#include "difftree/matrix.hpp"

namespace difftree::detail {

/// Overwrites a symmetric matrix, given by its lower triangle, with L such that A = L L^T and zeros
/// above the diagonal. Returns false, leaving A unspecified, unless it is positive definite.
[[nodiscard]] bool cholesky(Matrix& A, Monitor* monitor = nullptr);
/// b <- L^-1 b
void solve_lower(const Matrix& L, VectorSpan b);
/// b <- L^-T b
void solve_lower_transposed(const Matrix& L, VectorSpan b);
/// b <- (L L^T)^-1 b
void cholesky_solve(const Matrix& L, VectorSpan b);
/// L^-T: the upper triangular R such that R R^T = (L L^T)^-1.
Matrix invert_transposed(const Matrix& L, Monitor* monitor = nullptr);
double compute_mean_diagonal(const Matrix& A);

/// What the jitter is multiplied by before it is added to a diagonal entry.
enum class JitterScale { diagonal_entry, mean_diagonal, absolute };

struct JitterOptions {
  double initial = 0.0;    ///< The jitter of the first attempt.
  double minimum = 1e-15;  ///< The lower bound on the jitter of a retry.
  double maximum = 0.1;    ///< The factorisation fails if it needs more.
  double growth = 10.0;    ///< The ratio between the jitters of consecutive attempts.
  JitterScale scale = JitterScale::diagonal_entry;
};

/// Raises `jitter` from its given value until `succeeds(jitter)`. False if it reaches the maximum.
bool raise_jitter_until(const std::function<bool(double)>& succeeds, const JitterOptions& options,
                        double& jitter);

enum class FactorizationStatus { success, not_positive_definite };

struct JitteredCholesky {
  FactorizationStatus status = FactorizationStatus::not_positive_definite;
  double jitter = 0.0;  ///< That of the last attempt.
  Matrix factor;        ///< L; empty after a failure.

  bool succeeded() const { return status == FactorizationStatus::success; }
};

/// Factorises the symmetric matrix with the lower triangle of A, after adding to its diagonal the
/// first jitter of the sequence in `options` that makes it positive definite.
[[nodiscard]] JitteredCholesky factorize_with_jitter(const Matrix& A,
                                                     const JitterOptions& options = {},
                                                     Monitor* monitor = nullptr);

}  // namespace difftree::detail
