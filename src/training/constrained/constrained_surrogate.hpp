#pragma once

// fit_surrogate under constraints: selects a model without them, and then imposes them.

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "base/monitor.hpp"
#include "training/log_outputs/log_output_fit.hpp"

namespace difftree::detail {

/// Selects a model of at most `budget` binaries, without estimating its uncertainty.
using CandidateSelector =
    std::function<ValidatedModel(const Dataset& data, std::size_t budget, bool allows_tree)>;

/// After `deadline`, imposes the constraints in the fastest way, at a cost in accuracy.
Model fit_constrained_surrogate(const Dataset& data, std::span<const std::string> texts,
                                std::size_t budget, std::uint64_t seed, const Deadline& deadline,
                                const CandidateSelector& select_candidate, Monitor& monitor);

}  // namespace difftree::detail
