#pragma once

#include <cstdint>
#include <cstdlib>

#include "difftree/difftree.hpp"

/// Imports the ensemble, then saves, evaluates and optimises it.
inline void check_foreign_ensemble(const difftree::ForeignEnsemble& ensemble) {
  using namespace difftree;
  const Model model = import_tree_ensemble(ensemble);
  if (model_from_json(model_to_json(model)).function != model.function) std::abort();
  // 128 rows take the vectorised path, and one row the scalar path.
  const Matrix X(128, model.input_count());
  if (apply(model, X).size() != X.rows() * apply(model, MatrixView(X).slice_rows(0, 1)).size()) {
    std::abort();
  }
  predict_jacobian(model, X);
  OptimizeOptions options{.maximize = 0, .time_limit = 0.01};
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    if (find_categorical(model.inputs, j) != nullptr) continue;
    options.bounds.columns.push_back({static_cast<std::int64_t>(j), -1.0, 1.0});
  }
  optimize(model, options);
}
