#include "commands/problem_arguments.hpp"

#include "arguments.hpp"
#include "text.hpp"

namespace difftree::cli {

std::vector<Argument> ProblemArguments::arguments() {
  std::vector<Argument> arguments = list_constraint_arguments();
  arguments.insert(
      arguments.begin(),
      {{"--maximize,--maximise", &maximize, "EXPRESSION",
        "A column's name, an output's index, or an expression such as '3*B - 0.1*feed'"},
       {"--minimize,--minimise", &minimize, "EXPRESSION",
        "The same, to be made as small as possible"}});
  return arguments;
}

std::vector<Argument> ProblemArguments::list_constraint_arguments() {
  return {
      {"--subject-to", &constraints, "CONSTRAINT",
       "A comparison in inputs and outputs, with <=, >=, == or !=. May be repeated"},
      make_bound_argument(bounds),
      make_domain_argument(domain),
      {"--confidence", &confidence, "PROBABILITY",
       "That the constraints on outputs hold together in the true system, such as 0.9"},
      {"--integer", &integers, "NAMES", "Inputs to keep whole, besides the model's integer inputs"},
  };
}

OptimizeOptions ProblemArguments::options(const Model& model) const {
  require(maximize.empty() || minimize.empty(), "give --maximize or --minimize, not both");
  OptimizeOptions options;
  if (!maximize.empty()) options.maximize = maximize;
  if (!minimize.empty()) options.minimize = minimize;
  options.constraints = constraints;
  options.bounds = parse_bounds(bounds, model);
  options.domain = domain_from_name(domain);
  options.confidence = confidence;
  for (const std::string& name : split_names(integers)) options.integer.emplace_back(name);
  return options;
}

}  // namespace difftree::cli
