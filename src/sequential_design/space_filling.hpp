#pragma once

// Points that satisfy the constraints on inputs, chosen without a model of the outputs.

#include <cstddef>

#include "base/monitor.hpp"
#include "sequential_design/design_problem.hpp"

namespace difftree::detail {

/// About `count` distinct random points that are not among `excluded`. The result is empty only if
/// a long search finds none, or, in a small discrete space, if there is none.
Points sample_new_points(const DesignProblem& problem, const Points& excluded, std::size_t count,
                         Random& random, Monitor& monitor);

/// A Latin hypercube with large distances between its points, moved onto the constraints. Points
/// that cannot be moved are dropped.
Points make_latin_hypercube(const DesignProblem& problem, std::size_t count, Random& random,
                            Monitor& monitor);

/// Appends up to `count` of `candidates` to `points`, each the farthest from those before it.
void append_farthest_points(const DesignSpace& space, const Points& candidates, std::size_t count,
                            Points& points, Monitor& monitor);

}  // namespace difftree::detail
