#pragma once

#include <span>
#include <vector>

#include "training/data/metrics.hpp"
#include "training/data/standardization.hpp"

namespace difftree::detail {

/// The listed rows in standardised units, for training. With `merge_replicates`, adjacent rows with
/// equal inputs become their weighted mean, which leaves every least-squares fit unchanged and
/// keeps a trainer's own error estimates from counting them as independent.
ScaledRows prepare_training_rows(const Dataset& data, const Model& model,
                                 std::span<const std::size_t> rows, bool merge_replicates);

/// The standardised rows of some validation splits. The `errors` of its methods have one row for
/// each row of `validation`.
struct FoldData {
  FoldData(const Dataset& data, const Model& model, const std::vector<RowSplit>& splits,
           bool merge_replicates);

  std::size_t size() const { return training.size(); }
  Matrix copy_validation_inputs(std::size_t fold) const;
  /// Subtracts the predictions at the validation rows of `fold` from `errors`.
  void subtract_predictions(std::size_t fold, const Matrix& predictions, Matrix& errors) const;
  /// The weighted RMSE, averaged over the outputs.
  double score(const Matrix& errors) const { return compute_mean_rmse(errors, validation.weights); }
  /// The same on the validation rows of the first fold.
  double score_first_fold(const Matrix& errors) const;

  std::vector<ScaledRows> training;          ///< For each fold.
  ScaledRows validation;                     ///< The validation rows of all folds, concatenated.
  std::vector<std::size_t> validation_rows;  ///< Their indices in the Dataset.
  std::vector<std::size_t> offsets;          ///< (size() + 1,): each fold's start among them.
  std::string_view unit;
};

}  // namespace difftree::detail
