#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "difftree/optimize.hpp"

namespace difftree::detail {

inline constexpr std::string_view kDomainConstraintText = "the data domain";

/// The constraint's source text, or "constraint i" if it has none.
std::string get_constraint_text(const OptimizationProblem& problem, std::size_t index);

/// At an optimum with the features x and the outputs y. The shadow prices are the multipliers of
/// the problem linearised there. Constraints with the same text and side are reported as one.
std::vector<ActiveConstraint> find_active_constraints(const Model& model,
                                                      const OptimizationProblem& problem,
                                                      VectorView x, VectorView y);

}  // namespace difftree::detail
