#pragma once

// Column steps and names, for the network and tree importers.

#include "difftree/foreign.hpp"

namespace difftree::detail {

/// Throws InvalidInput unless `step` has 1 or `columns` finite constants, and no zero divisor.
void check_step(const ColumnStep& step, std::size_t columns);

/// The same, and the step must preserve the order of values, as the inputs of a tree require.
void check_increasing_step(const ColumnStep& step, std::size_t columns);

double get_step_constant(const ColumnStep& step, std::size_t column);

/// Applies the step to one value, with the source library's double-precision rounding.
double apply_step(const ColumnStep& step, std::size_t column, double value);

/// Sets the column names of an imported model, and validates it.
Model apply_column_names(Model model, const ForeignColumns& columns);

}  // namespace difftree::detail
