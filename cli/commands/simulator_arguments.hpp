#pragma once

// The arguments that describe a simulator's problem, for the commands suggest and run.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "command.hpp"
#include "difftree/suggest.hpp"

namespace difftree::cli {

struct SimulatorArguments {
  std::vector<std::string> inputs;
  std::string maximize;
  std::string minimize;
  std::vector<std::string> constraints;
  std::optional<std::int64_t> seed;
  std::string report_path;

  /// The results refer to this object's fields.
  std::vector<Argument> list_arguments();
  SimulatorProblem parse_problem() const;
  std::uint64_t get_seed() const;
  /// Throws InvalidInput if --report is given and cannot be honoured.
  void check_report_path(const std::string& runs_path) const;
  /// Writes the HTML page of --report, if it is given.
  void write_report(const SimulatorProblem& problem, const RunTable& runs) const;
};

}  // namespace difftree::cli
