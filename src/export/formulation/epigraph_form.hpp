#pragma once

// Form::epigraph: the variable of a convex output may exceed the model's value, and that of a
// concave output may fall below it. Neither then needs a binary.

#include <vector>

#include "base/monitor.hpp"
#include "export/formulation/builder.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// (m,): 1 for an output that is convex in `box`, -1 for a concave one, and otherwise 0. A network
/// must be so by its MaxDecomposition, and its affine outputs count as 0. If a tree has an
/// output that is neither, all are 0. `model` has expanded categories.
Vector find_output_curvatures(const Model& model, const Box& box, Monitor& monitor);

/// Whether there is a convex or concave output, and the problem gains nothing from relaxing any.
bool allows_epigraph(const LinearProblem& problem, VectorView curvatures);

/// For each hidden unit, whether only convex and concave outputs depend on it, so that it may
/// exceed max(0, its pre-activation).
std::vector<bool> find_relaxable_units(const ReluNetwork& network);

/// Bounds each output of a tree by the model of every leaf.
void add_tree_epigraph(const AffineTree& tree, const SearchSpace& space, VectorView curvatures,
                       FormulationBuilder& builder, Monitor& monitor);

}  // namespace difftree::detail
