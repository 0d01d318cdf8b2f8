#pragma once

#include <functional>

#include "difftree/control.hpp"
#include "difftree/dataset.hpp"
#include "difftree/model.hpp"

namespace difftree::detail {

/// Calls `fit` on a copy of `data` in which every row with a sentinel or a gross outlier has weight
/// 0 and `exclude_outliers` is false, and lists those cells in the model's findings. A regressor
/// passes itself as `fit` if `data.exclude_outliers` is true.
///
/// Throws InvalidInput if `data` is invalid, or if most of its rows would be left out.
Model fit_without_outliers(const Dataset& data, const Control& control,
                           const std::function<Model(const Dataset&)>& fit);

/// The two steps of fit_without_outliers. `outliers` is ascending by row.
std::vector<Outlier> find_outliers(const Dataset& data, const Control& control);
Model fit_remaining_rows(const Dataset& data, std::vector<Outlier> outliers,
                         const std::function<Model(const Dataset&)>& fit);

}  // namespace difftree::detail
