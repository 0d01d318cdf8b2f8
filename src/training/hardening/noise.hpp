#pragma once

// The Gaussian noise model of a hardened tree.

#include "training/hardening/crisp_function.hpp"

namespace difftree::detail::hardening {

struct LeafNoise {
  Matrix cholesky_factors;               ///< (leaves * m, m), by leaf index.
  std::vector<std::int64_t> row_counts;  ///< (leaves,)
};

/// Each leaf's residual covariance, shrunk towards the pooled one with the weight of m + 1 rows.
LeafNoise fit_leaf_noise(const CrispFunction& function, const ScaledRows& rows);

/// Alpha: the factor on the covariances that calibrates them on `validation_rows`. Its prior is
/// Akaike's final prediction error, which decides if there are no validation rows.
double estimate_variance_scale(const CrispFunction& function, const LeafNoise& noise,
                               const ScaledRows& training_rows, const ScaledRows& validation_rows);

}  // namespace difftree::detail::hardening
