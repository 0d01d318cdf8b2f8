#pragma once

#include <cstdint>
#include <span>

#include "base/monitor.hpp"
#include "difftree/fit_soft.hpp"

namespace difftree::detail {

/// Hardening's first step: trains the one tree of the regressor `model` on `rows` of `data` for
/// `epochs` more epochs, while gamma grows geometrically from options.gamma_max to `gamma_hard`.
/// The result has that gamma on every level and the same log_alpha. The tree's shape, tying and
/// affine outputs come from `model`; `options` gives the step size, batch size and jacobian_weight.
///
/// fit_soft_tree trains on split_rows(data, validation_fraction, seed).training, where seed is
/// resolve_seed(options.random_state), and records that seed in FitFindings::seed.
SoftTree steepen_gates(const Model& model, const Dataset& data, std::span<const std::size_t> rows,
                       const SoftTreeOptions& options, std::int64_t epochs, double gamma_hard,
                       std::uint64_t seed, Monitor& monitor);

}  // namespace difftree::detail
