#include <algorithm>
#include <memory>

#include "arguments.hpp"
#include "commands/problem_arguments.hpp"
#include "console.hpp"
#include "json.hpp"
#include "output_stream.hpp"
#include "report/report_page.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

struct ReportArguments {
  std::string model;
  std::string data;
  std::string output;
  std::vector<std::string> slice;
  std::vector<std::string> maximize;
  std::vector<std::string> minimize;
  ProblemArguments problem;
  int point_count = 20;
  double time_limit = 10.0;
  std::string decimal;
  std::string encoding;
  bool json = false;
  int threads = 0;
};

// Maps the table's class indices to the model's.
void renumber_classes(const Model& model, Table& table) {
  Vector index;
  for (const std::string& label : table.classes) {
    const auto found = std::ranges::find(model.outputs.classes, label);
    require(found != model.outputs.classes.end(),
            "the label {} is not among the model's classes, {}", quote_string(label),
            quote_list(model.outputs.classes));
    index.push_back(static_cast<double>(found - model.outputs.classes.begin()));
  }
  for (std::size_t i = 0; i < table.values.rows(); ++i) {
    double& label = table.values(i, model.input_count());
    label = index[static_cast<std::size_t>(label)];
  }
}

ExitCode run_report(const ReportArguments& arguments) {
  require_distinct_files(arguments.output, {arguments.model, arguments.data});
  const Model model = load_model(arguments.model);
  require(arguments.point_count > 0, "--points must be positive, not {}", arguments.point_count);
  const ParetoOptions decision{{arguments.maximize.begin(), arguments.maximize.end()},
                               {arguments.minimize.begin(), arguments.minimize.end()},
                               arguments.problem.options(model),
                               static_cast<std::size_t>(arguments.point_count)};
  const bool has_objective = !decision.maximize.empty() || !decision.minimize.empty();
  require(has_objective || (decision.problem.constraints.empty() && !decision.problem.confidence),
          "--subject-to and --confidence need --maximize or --minimize");
  Table table = read_table(arguments.data, model.inputs,
                           {{},
                            model.outputs.names,
                            parse_decimal_mark(arguments.decimal),
                            model.is_classifier(),
                            arguments.threads,
                            arguments.encoding});
  print_notes(table.notes);
  if (model.is_classifier()) renumber_classes(model, table);
  OutputStream file(arguments.output);
  const std::vector<std::string> slice = split_names(arguments.slice);
  file.write(
      render_report_page(model, table,
                         {.model_name = std::filesystem::path(arguments.model).filename().string(),
                          .data_name = std::filesystem::path(arguments.data).filename().string(),
                          .cut = {{slice.begin(), slice.end()}, decision.problem.bounds},
                          .decision = decision,
                          .time_limit = arguments.time_limit,
                          .control = make_terminal_control(arguments.threads)}));
  file.commit();
  if (is_standard_output(arguments.output)) return ExitCode::success;
  if (arguments.json) {
    print_result(dump_json({{"report", arguments.output}, {"rows", table.values.rows()}}) + '\n');
  } else {
    print_message("Wrote " + arguments.output);
  }
  return ExitCode::success;
}

Command make_report_command() {
  const auto values = std::make_shared<ReportArguments>();
  std::vector<Argument> arguments{
      make_model_argument(values->model),
      make_table_argument(values->data),
      {"-o,--output", &values->output, "FILE", "The HTML file to write, or -", true},
      {"--maximize,--maximise", &values->maximize, "EXPRESSION",
       "An objective, as for optimize. With several, the page shows their Pareto front"},
      {"--minimize,--minimise", &values->minimize, "EXPRESSION",
       "The same, to be made as small as possible"},
      {"--points", &values->point_count, "N", "The number of points on the Pareto front"}};
  std::ranges::move(values->problem.list_constraint_arguments(), std::back_inserter(arguments));
  arguments.insert(
      arguments.end(),
      {{"--slice", &values->slice, "A,B",
        "The inputs on the axes of the maps; by default the two most influential"},
       {"--time-limit", &values->time_limit, "SECONDS", "The time limit of the certificate"},
       make_decimal_argument(values->decimal),
       make_encoding_argument(values->encoding),
       make_json_argument(values->json),
       make_threads_argument(values->threads)});
  return {"report", "Write one HTML page on the optimum, the inputs, the accuracy and the failures",
          "difftree report model.json runs.csv --maximize B --subject-to 'C <= 0.3' -o report.html",
          std::move(arguments), [values] { return run_report(*values); }};
}

const Registration kReport(make_report_command);

}  // namespace
}  // namespace difftree::cli
