#pragma once

// Point predictions. X is (n, p) in the user's units; a NaN or infinity in it is an error.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "difftree/control.hpp"
#include "difftree/model.hpp"

namespace difftree {

enum class Routing {
  automatic,  ///< Crisp if the model is hardened or has no soft form, else soft.
  soft,
  hard,
};

struct PredictOptions {
  Routing routing = Routing::automatic;
  int threads = 0;  ///< As in Control. Small inputs stay on the calling thread.
  std::function<bool(const Progress&)> on_progress;  ///< As in Control.
};

/// The mean, (n, m). A row's result does not depend on the other rows or on the threads.
/// For a classifier, one column: the index of the most probable class.
Matrix predict(const Model& model, MatrixView X, const PredictOptions& options = {});
/// The same into `mean`, row-major, with no memory that grows with n.
void predict_into(const Model& model, MatrixView X, VectorSpan mean,
                  const PredictOptions& options = {});

/// The mean's derivatives, (n, m * p): column k * p + j is that of output k along input j.
Matrix predict_jacobian(const Model& model, MatrixView X, const PredictOptions& options = {});

/// The id of the leaf that each row reaches under crisp routing: (n,), or for a forest
/// (n, members) in row-major order.
std::vector<std::int64_t> apply(const Model& model, MatrixView X, int threads = 0);

}  // namespace difftree
