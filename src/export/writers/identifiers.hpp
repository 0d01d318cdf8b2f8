#pragma once

// Converts column names to identifiers that compilers and solvers accept.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace difftree::detail {

/// The ASCII letters and digits of `text`, with one underscore for each run of anything else
/// between them, truncated to a length that every solver reads.
std::string sanitize_identifier(std::string_view text);

/// Whether `text` is a letter followed by letters, digits and underscores.
bool is_identifier(std::string_view text);

/// Distinct LP and MPS names for the inputs, then the outputs. A name that is already safe is
/// kept. None contains a period, so none collides with a name of the formulation.
std::vector<std::string> make_solver_names(std::span<const std::string> inputs,
                                           std::span<const std::string> outputs);

}  // namespace difftree::detail
