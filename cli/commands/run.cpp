#include <csignal>
#include <memory>

#include "arguments.hpp"
#include "commands/simulator_arguments.hpp"
#include "console.hpp"
#include "difftree/simulator.hpp"
#include "json_labels.hpp"
#include "report/runs_page.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

struct RunRequest {
  std::string runs_path;
  std::vector<std::string> command;
  SimulatorArguments simulator;
  int max_runs = 100;
  int jobs = 1;
  std::optional<double> timeout;
  bool json = false;
};

volatile std::sig_atomic_t received_stop_signal = 0;

// The programs are in their own process groups, so the loop must unwind to kill them.
Control make_signal_control() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    const auto previous =
        std::signal(number, [](int received) { received_stop_signal = received; });
    if (previous == SIG_IGN) std::signal(number, SIG_IGN);  // As under nohup.
  }
  return {1, [](const Progress&) { return received_stop_signal == 0; }};
}

void print_run_progress(const SimulatorProblem& problem, const RunTable& runs, int max_runs) {
  const RunHistory history = evaluate_runs(problem, runs);
  std::string text = format_string("run {} of {}: ", runs.size(), max_runs);
  if (history.statuses.back() == RunStatus::failed) {
    text += "failed: " + (runs.failure_reasons.back().empty() ? "an output is missing"
                                                              : runs.failure_reasons.back());
  } else {
    text += history.statuses.back() == RunStatus::feasible ? "feasible" : "infeasible";
    if (std::isfinite(history.objectives.back()))
      text += format_string(", objective {:.7g}", history.objectives.back());
    if (history.best_index) text += format_string(", best {:.7g}", history.best_objectives.back());
  }
  print_message(text);
}

std::string format_simulator_json(const SimulatorProblem& problem, const SimulatorResult& result) {
  const auto& [status, runs, history] = result;
  OrderedJson json{{"status", get_status_name(status)},
                   {"run_count", runs.size()},
                   {"failed_run_count", std::ranges::count(history.statuses, RunStatus::failed)},
                   {"best_run", nullptr},
                   {"objective", nullptr},
                   {"x", nullptr},
                   {"y", nullptr}};
  if (const std::optional<std::size_t> best = history.best_index) {
    const InputSchema inputs = make_input_schema(problem.inputs);
    json["best_run"] = *best + 1;
    json["objective"] = history.objectives[*best];
    for (std::size_t j = 0; j < runs.X.cols(); ++j)
      json["x"][inputs.names[j]] = encode_json_input(inputs, j, runs.X(*best, j));
    for (std::size_t k = 0; k < runs.y.cols(); ++k)
      json["y"][runs.output_names[k]] = encode_json_number(runs.y(*best, k));
  }
  return dump_json(json, 2) + '\n';
}

std::string format_simulator_text(const SimulatorProblem& problem, const SimulatorResult& result) {
  const auto& [status, runs, history] = result;
  std::string text =
      format_string("status     {}\nruns       {} ({} failed)\n", get_status_name(status),
                    runs.size(), std::ranges::count(history.statuses, RunStatus::failed));
  if (!history.best_index) return text;
  text += format_string("best run   {}\nobjective  {:.9g}\n", *history.best_index + 1,
                        history.objectives[*history.best_index]);
  const auto values = list_run_values(problem, runs, *history.best_index);
  std::size_t width = 0;
  for (const auto& [name, value] : values) width = std::max(width, name.size());
  for (std::size_t j = 0; j < values.size(); ++j) {
    if (j == 0 || j == runs.X.cols()) text += j == 0 ? "\ninputs\n" : "\noutputs\n";
    text += format_string("  {:<{}}  {}\n", values[j].first, width, values[j].second);
  }
  return text;
}

ExitCode run_simulator(const RunRequest& request) {
  require(request.max_runs >= 1, "--max-runs must be at least 1, got {}", request.max_runs);
  require(request.jobs >= 1, "--jobs must be at least 1, got {}", request.jobs);
  request.simulator.check_report_path(request.runs_path);
  const SimulatorProblem problem = request.simulator.parse_problem();
  const SimulatorOptions options{
      static_cast<std::size_t>(request.max_runs), static_cast<std::size_t>(request.jobs),
      request.runs_path, request.simulator.get_seed(),
      [&](const RunTable& runs) { print_run_progress(problem, runs, request.max_runs); }};
  SimulatorResult result;
  try {
    const auto executor = make_program_executor(problem.inputs, request.command, request.timeout);
    result = optimize_simulator(*executor, problem, options, make_signal_control());
  } catch (const Interrupted&) {
    const int number = received_stop_signal;
    print_message(format_string("interrupted; the same command resumes from {}",
                                quote_string(request.runs_path)));
    std::signal(number, SIG_DFL);
    std::raise(number);
    return ExitCode::failure;
  }
  print_result(request.json ? format_simulator_json(problem, result)
                            : format_simulator_text(problem, result));
  request.simulator.write_report(problem, result.runs);
  if (result.status != SimulatorStatus::infeasible) return ExitCode::success;
  print_message("no run succeeded and satisfied the constraints");
  return ExitCode::infeasible;
}

Command make_run_command() {
  const auto request = std::make_shared<RunRequest>();
  std::vector<Argument> arguments = request->simulator.list_arguments();
  arguments.insert(arguments.begin(),
                   {{"table", &request->runs_path, "FILE",
                     "The CSV table of runs, which is appended to and resumed from", true},
                    {"command", &request->command, "ARGUMENT",
                     "After --, the program and its arguments, with {NAME} for each input. It must "
                     "print one JSON object of outputs",
                     true}});
  arguments.insert(arguments.end(),
                   {{"--max-runs", &request->max_runs, "N",
                     "The total number of runs, including those in the table"},
                    {"--jobs", &request->jobs, "N", "The number of runs in progress at once"},
                    {"--timeout", &request->timeout, "SECONDS",
                     "Kill a run after this long, and record it as failed"},
                    make_json_argument(request->json)});
  return {"run", "Run a simulator program until its optimum is found",
          "difftree run runs.csv --input T=310:390 --input fluid=R134a,R290 --maximize B "
          "--max-runs 60 -- ./simulate {T} {fluid}",
          std::move(arguments), [request] { return run_simulator(*request); }};
}

const Registration kRun(make_run_command);

}  // namespace
}  // namespace difftree::cli
