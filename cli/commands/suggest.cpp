#include <algorithm>
#include <memory>

#include "arguments.hpp"
#include "commands/simulator_arguments.hpp"
#include "console.hpp"
#include "difftree/simulator.hpp"
#include "json_labels.hpp"
#include "output_stream.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

struct SuggestRequest {
  std::string runs_path;
  SimulatorArguments simulator;
  int run_count = 1;
  std::string pending_path;
  std::string output = "-";
  std::string decimal_mark;
  std::string encoding;
  bool json = false;
};

std::string format_suggestions_json(const InputSchema& inputs, const Matrix& X) {
  OrderedJson rows = OrderedJson::array();
  for (std::size_t i = 0; i < X.rows(); ++i) {
    OrderedJson& row = rows.emplace_back();
    for (std::size_t j = 0; j < X.cols(); ++j)
      row[inputs.names[j]] = encode_json_input(inputs, j, X(i, j));
  }
  return dump_json({{"runs", rows}}, 2) + '\n';
}

ExitCode run_suggest(const SuggestRequest& request) {
  require(request.run_count >= 1, "--runs must be at least 1, got {}", request.run_count);
  require_distinct_files(request.output, {request.runs_path, request.pending_path});
  request.simulator.check_report_path(request.runs_path);
  const SimulatorProblem problem = request.simulator.parse_problem();
  const auto read_optional_runs = [&](const std::string& path) {
    return path.empty() ? RunTable()
                        : read_runs(path, problem.inputs, parse_decimal_mark(request.decimal_mark),
                                    request.encoding);
  };
  const RunTable runs = read_optional_runs(request.runs_path);
  const SuggestOptions options{static_cast<std::size_t>(request.run_count),
                               read_optional_runs(request.pending_path).X,
                               request.simulator.get_seed()};
  const Matrix X = suggest_runs(problem, runs, options, make_terminal_control(1));
  OutputStream output(request.output);
  output.write(request.json ? format_suggestions_json(make_input_schema(problem.inputs), X)
                            : format_runs_csv(problem.inputs, X));
  output.commit();
  request.simulator.write_report(problem, runs);

  if (const auto count =
          std::ranges::count(evaluate_runs(problem, runs).statuses, RunStatus::failed)) {
    print_message(format_string(
        "{} of {} runs lack outputs and count as failed; give unfinished runs with --pending",
        count, runs.size()));
  }
  if (X.rows() < options.run_count)
    print_message("no other point satisfies the constraints on inputs");
  return ExitCode::success;
}

Command make_suggest_command() {
  const auto request = std::make_shared<SuggestRequest>();
  std::vector<Argument> arguments = request->simulator.list_arguments();
  arguments.insert(
      arguments.begin(),
      {"table", &request->runs_path, "FILE",
       "A CSV table of the runs so far; without it, the result is a space-filling design"});
  arguments.insert(arguments.end(),
                   {{"--runs", &request->run_count, "N", "The number of runs to suggest"},
                    {"--pending", &request->pending_path, "FILE",
                     "A CSV table of the inputs of runs that have started and not finished"},
                    {"-o,--output", &request->output, "FILE", "Where to write the suggestions"},
                    make_decimal_argument(request->decimal_mark),
                    make_encoding_argument(request->encoding),
                    make_json_argument(request->json)});
  return {
      "suggest", "Choose the next runs of a simulator or an experiment",
      "difftree suggest runs.csv --input T=310:390 --input fluid=R134a,R290 --maximize B --runs 4",
      std::move(arguments), [request] { return run_suggest(*request); }};
}

const Registration kSuggest(make_suggest_command);

}  // namespace
}  // namespace difftree::cli
