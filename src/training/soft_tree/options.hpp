#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/fit_soft.hpp"

namespace difftree::detail {

/// The limit on every count of epochs, steps or rows in a batch.
inline constexpr std::int64_t kMaxSteps = 1'000'000'000;

/// Throws InvalidInput, naming the first option that breaks its rule.
void check_options(const SoftTreeOptions& options);
void require_gamma(std::string_view name, double gamma);

double get_calibration_rate(const SoftTreeOptions& options, bool classifier);

/// Checks the options against the data, and returns the model of `trees` trees without them.
/// `classes` is empty for a regressor.
Model start_soft_model(ModelKind kind, const Dataset& data, const std::vector<std::string>& classes,
                       const SoftTreeOptions& options, std::size_t trees);

}  // namespace difftree::detail
