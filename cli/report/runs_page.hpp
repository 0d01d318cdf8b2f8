#pragma once

// The report on a table of simulator runs.

#include <string>
#include <utility>
#include <vector>

#include "difftree/suggest.hpp"

namespace difftree::cli {

/// The name and the formatted value of each input of a run, then of each output.
std::vector<std::pair<std::string, std::string>> list_run_values(const SimulatorProblem& problem,
                                                                 const RunTable& runs,
                                                                 std::size_t run);

/// An HTML page with the convergence chart, the best run and the failures. Requires an objective.
std::string render_runs_page(const SimulatorProblem& problem, const RunTable& runs);

}  // namespace difftree::cli
