#pragma once

// The problem within one cell of an ensemble, where the outputs are affine.

#include "base/monitor.hpp"
#include "difftree/optimize.hpp"
#include "geometry/ensemble_grid.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// The features of the point at the centre of `box`, with integers rounded. `box` must fix each
/// categorical input, and may have more variables after the features.
Vector find_cell_center(const LinearProblem& problem, const Box& box);

/// A tree with one leaf, which equals the ensemble throughout the cell of `features`.
AffineTree linearize_ensemble(const TreeEnsemble& ensemble, VectorView features);

/// Optimises `leaf` over the features of `cell`, within one convex part of the domain. Fills
/// `status`, `x`, `objective` and `bound`.
Optimum optimize_cell(AffineTree leaf, const LinearProblem& problem, std::size_t part,
                      const Box& cell, const Deadline& deadline, Monitor& monitor);

}  // namespace difftree::detail
