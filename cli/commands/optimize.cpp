#include "difftree/optimize.hpp"

#include <memory>

#include "arguments.hpp"
#include "commands/optimum_output.hpp"
#include "commands/problem_arguments.hpp"
#include "console.hpp"
#include "json.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

struct OptimizeRequest {
  std::string model;
  ProblemArguments problem;
  std::optional<double> time_limit;
  int threads = 0;
  bool json = false;
};

ExitCode run_optimize(const OptimizeRequest& request) {
  require(!request.problem.maximize.empty() || !request.problem.minimize.empty(),
          "give --maximize or --minimize");
  const Model model = load_model(request.model);
  OptimizeOptions options = request.problem.options(model);
  options.time_limit = request.time_limit;
  const Optimum optimum = optimize(model, options, make_terminal_control(request.threads));
  print_result(request.json ? dump_json(encode_json_optimum(model, optimum), 2) + '\n'
                            : format_optimum(model, optimum));

  if (!optimum.in_domain.value_or(true)) {
    print_warning("this point lies outside the data domain, where the model extrapolates");
  }
  if (optimum.status == OptimizeStatus::infeasible) {
    print_message(optimum.feasible_outside_domain
                      ? "the bounds and constraints can be satisfied only outside the data domain, "
                        "where the model extrapolates; --domain box searches there"
                      : "no point within the bounds and the domain satisfies the constraints");
    return ExitCode::infeasible;
  }
  if (optimum.status == OptimizeStatus::time_limit) {
    print_message("the time limit passed before the search finished; the bound still holds");
    return ExitCode::time_limit;
  }
  return ExitCode::success;
}

Command make_optimize_command() {
  const auto request = std::make_shared<OptimizeRequest>();
  std::vector<Argument> arguments = request->problem.arguments();
  arguments.insert(arguments.begin(), make_model_argument(request->model));
  arguments.push_back({"--time-limit", &request->time_limit, "SECONDS",
                       "Stop after this long, with the best point and the bound so far"});
  arguments.push_back(make_threads_argument(request->threads));
  arguments.push_back(make_json_argument(request->json));
  return {"optimize", "Find the global optimum of a model, under constraints",
          "difftree optimize model.json --maximize B --subject-to 'C <= 0.2' --bound feed=1:2",
          std::move(arguments), [request] { return run_optimize(*request); }};
}

const Registration kOptimize(make_optimize_command);

}  // namespace
}  // namespace difftree::cli
