#pragma once

#include "base/monitor.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// At most `count` random points of the problem's search space, with whole integer variables. They
/// are uniform unless the domain fills little of the box, as it does with an equality.
Matrix sample_search_space(const LinearProblem& problem, std::size_t count, Monitor& monitor);

}  // namespace difftree::detail
