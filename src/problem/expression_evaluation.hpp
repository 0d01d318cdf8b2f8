#pragma once

// An Expression at a point or over a box, in the features x (p,) and the outputs y (m,).

#include "difftree/problem.hpp"
#include "problem/operations.hpp"

namespace difftree::detail {

/// Returns the value, and sets `gradient` (p + m,) to the derivatives by x, then by y.
double differentiate_expression(const Expression& expression, VectorView x, VectorView y,
                                VectorSpan gradient);

/// Contains the value at every point of the boxes where it is defined; empty if there is none.
ValueRange bound_expression(const Expression& expression, const Box& x, const Box& y);

/// Whether the expression has a node of Operation::output.
bool depends_on_outputs(const Expression& expression);

}  // namespace difftree::detail
