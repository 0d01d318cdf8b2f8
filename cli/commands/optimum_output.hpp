#pragma once

// An Optimum as text and as JSON.

#include <span>
#include <string>
#include <vector>

#include "difftree/optimize.hpp"
#include "json.hpp"

namespace difftree::cli {

/// With every digit.
OrderedJson encode_json_optimum(const Model& model, const Optimum& optimum);

/// Labels, and numbers with six significant digits, or more if rounding them would change the
/// prediction, as it does next to a split.
std::vector<std::string> format_optimum_inputs(const Model& model, const Optimum& optimum);

/// A heading and one line per constraint; empty if there is none.
std::string format_conflict(std::span<const std::string> conflict);

std::string format_optimum(const Model& model, const Optimum& optimum);

}  // namespace difftree::cli
