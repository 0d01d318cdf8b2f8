#pragma once

#include <cstddef>

#include "difftree/model.hpp"

namespace difftree {

/// One of a model's soft trees as Python's params_ reports it. It is in standardised units, or in
/// the user's if the model was fitted with `standardize` off.
struct SoftParameters {
  SoftTree tree;
  /// Regressors, (L * m, m): the Cholesky factors with each diagonal entry c replaced by the r for
  /// which c = softplus(r) + 0.05. To make that possible, `tree` has its factors scaled up and its
  /// log_alpha lowered if any c was near or below 0.05; its covariances are unchanged.
  Matrix leaf_cholesky_raw;
};

SoftParameters soft_parameters(const Model& model, std::size_t member = 0);

}  // namespace difftree
