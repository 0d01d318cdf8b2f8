#pragma once

// Selects the global search for a kind of model.

#include "base/monitor.hpp"
#include "difftree/optimize.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {

[[noreturn]] void throw_soft_model_error(const Model& model);

/// The optimum over the values of `model.function`, without the link. Fills `status`, `x`, which
/// holds features, and `bound`.
Optimum search_model(const Model& model, LinearProblem problem, const Deadline& deadline,
                     Monitor& monitor);

}  // namespace difftree::detail
