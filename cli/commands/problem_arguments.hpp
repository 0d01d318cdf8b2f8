#pragma once

// The arguments that state an optimisation problem, for the commands that solve or write one.

#include <optional>
#include <string>
#include <vector>

#include "command.hpp"
#include "difftree/optimize.hpp"

namespace difftree::cli {

struct ProblemArguments {
  std::string maximize;
  std::string minimize;
  std::vector<std::string> constraints;
  std::vector<std::string> bounds;
  std::string domain;
  std::optional<double> confidence;
  std::vector<std::string> integers;

  /// The results refer to this object's fields.
  std::vector<Argument> arguments();
  /// All but --maximize and --minimize.
  std::vector<Argument> list_constraint_arguments();
  OptimizeOptions options(const Model& model) const;
};

}  // namespace difftree::cli
