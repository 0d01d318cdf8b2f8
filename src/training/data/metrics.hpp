#pragma once

// Errors on held-out rows, and the FitReport::held_out that summarises them.

#include <optional>
#include <string_view>
#include <vector>

#include "difftree/model.hpp"
#include "training/data/cross_validation.hpp"

namespace difftree::detail {

struct ValidationErrors {
  std::vector<std::size_t> rows;  ///< (n,): indices into the Dataset. A row may occur repeatedly.
  /// (n, m): truth minus prediction, each by a model that was not fitted to its row.
  Matrix errors;
  std::string_view unit = split_unit::kRows;
};

/// The root mean square of each column of `errors`. Empty `weights` are equal.
Vector compute_column_rmse(MatrixView errors, VectorView weights = {});

/// The mean over columns of the RMSE divided by `scales`, which are 1 if empty.
double compute_mean_rmse(MatrixView errors, VectorView weights = {}, VectorView scales = {});

/// From `errors` (n, m) in the user's units. Every row counts once, whatever its sample weight.
/// Returns nothing if n is 0.
std::optional<HeldOut> summarize_held_out(MatrixView errors,
                                          std::string_view unit = split_unit::kRows);

/// The errors of `model` on the validation rows of `split`, in the user's units.
ValidationErrors compute_validation_errors(const Model& model, const Dataset& data,
                                           const RowSplit& split);

/// The summary of those errors.
std::optional<HeldOut> measure_held_out(const Model& model, const Dataset& data,
                                        const RowSplit& split);

/// `fold_errors`, unless `level_errors`, which are between factor levels, have the larger mean
/// RMSE. If those are too few for a quantile, returns `fold_errors` multiplied up to their mean
/// RMSE.
ValidationErrors select_larger_errors(ValidationErrors fold_errors, ValidationErrors level_errors,
                                      VectorView scales = {});

}  // namespace difftree::detail
