#pragma once

#include <vector>

#include "difftree/matrix.hpp"

namespace difftree::detail {

/// The probability with which each test may remove a part of the box of a uniform design.
inline constexpr double kFalseCutProbability = 1e-4;

/// Normals, in box coordinates, of the linear equalities that the distinct points in `columns`
/// (q, n) obey up to a small spread. The candidates are the points' `principal_axes` and the sum of
/// all inputs. An equality gets integer coefficients in the user's units, given by `widths` (q,),
/// if the points agree with them. Axes that the result accounts for are removed from the list.
std::vector<Vector> extract_linear_equalities(const Matrix& columns, VectorView widths,
                                              std::vector<Vector>& principal_axes);

}  // namespace difftree::detail
