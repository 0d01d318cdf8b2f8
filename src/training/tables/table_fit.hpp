#pragma once

// Reduces the fit of a table with categorical inputs, integer inputs and missing outputs to fits of
// finite numbers.

#include <functional>

#include "difftree/control.hpp"
#include "difftree/dataset.hpp"
#include "difftree/model.hpp"

namespace difftree::detail {

enum class FitPurpose {
  imputation,  ///< Some of the outputs, to fill in their missing values.
  result,      ///< All outputs.
};

/// Returns a model whose function is a CrispTree or a ReluNetwork.
using NumericFitter = std::function<Model(const Dataset& data, FitPurpose purpose)>;

/// Screens the rows, and calls `fit` with valid datasets of finite numbers: once for each set of
/// outputs that are missing in the same rows, then once for the result.
Model fit_table(const Dataset& data, const Control& control, const NumericFitter& fit);

}  // namespace difftree::detail
