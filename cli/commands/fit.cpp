#include <memory>

#include "arguments.hpp"
#include "commands/fit_kinds.hpp"
#include "console.hpp"
#include "difftree/verify.hpp"
#include "output_stream.hpp"
#include "report/summary.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

struct FitArguments {
  std::string data;
  std::vector<std::string> targets;
  std::vector<std::string> inputs;
  std::vector<std::string> categorical;
  std::vector<std::string> integer;
  std::string output;
  ModelArguments model;
  std::string group_column;
  std::string decimal;
  std::string encoding;
  bool json = false;
  int threads = 0;
};

// Fails before a long fit if the model cannot be saved. Opening a FIFO would end its reader's
// input.
void check_output_path(const std::string& path) {
  if (!std::filesystem::is_fifo(path)) const OutputStream unused(path);
}

// Nothing if the option is absent, so that the columns are inferred.
std::optional<std::vector<std::string>> parse_column_list(const std::vector<std::string>& lists) {
  return lists.empty() ? std::nullopt : std::optional(split_names(lists));
}

ExitCode run_fit(const FitArguments& arguments) {
  const TableOptions table_options{split_names(arguments.inputs),
                                   split_names(arguments.targets),
                                   parse_decimal_mark(arguments.decimal),
                                   arguments.model.kind == "classifier",
                                   arguments.threads,
                                   arguments.encoding,
                                   arguments.group_column,
                                   parse_column_list(arguments.categorical),
                                   parse_column_list(arguments.integer),
                                   arguments.model.kind != "auto"};
  require(arguments.model.kind == "auto" ||
              (arguments.categorical.empty() && arguments.integer.empty()),
          "--categorical and --integer require --model auto, not --model {}", arguments.model.kind);
  require(!table_options.inputs.empty() || !table_options.outputs.empty(),
          "give --target, --inputs or both");
  check_model_arguments(arguments.model);
  require_distinct_files(arguments.output, {arguments.data});
  Table table = read_table(arguments.data, table_options);
  drop_unusable_gradients(table, arguments.model);
  print_notes(table.notes);
  check_output_path(arguments.output);

  const Model model = fit_model(table, arguments.model, make_terminal_control(arguments.threads));
  if (const std::string cost = describe_constraint_cost(model, table.line_numbers); !cost.empty())
    print_notes({&cost, 1});
  const auto summarize = arguments.json ? format_fit_summary_json : format_fit_summary_text;
  if (is_standard_output(arguments.output)) {
    print_result(model_to_json(model));
    const std::string summary = summarize(model, table);
    print_message(std::string_view(summary).substr(0, summary.size() - 1));
  } else {
    save_model(model, arguments.output);
    print_result(summarize(model, table));
  }
  return ExitCode::success;
}

Command make_fit_command() {
  const auto values = std::make_shared<FitArguments>();
  std::vector<Argument> arguments{
      make_table_argument(values->data),
      {"--target", &values->targets, "A,B", "The outputs; if omitted, every other numeric column"},
      {"--inputs", &values->inputs, "C,D", "The inputs; if omitted, every other column"},
      {"--categorical", &values->categorical, "E,F",
       "The categorical inputs; by default those that hold text, and '' for none"},
      {"--integer", &values->integer, "G,H",
       "The integer inputs; by default those of at most 20 consecutive whole numbers, and '' for "
       "none"},
      {"--group", &values->group_column, "COLUMN",
       "Labels of batches or campaigns, whose rows are held out together"},
      {"-o,--output", &values->output, "FILE", "The model file to write, or -", true}};
  for (const Argument& argument : make_model_arguments(values->model))
    arguments.push_back(argument);
  arguments.insert(
      arguments.end(),
      {make_decimal_argument(values->decimal), make_encoding_argument(values->encoding),
       make_json_argument(values->json), make_threads_argument(values->threads)});
  return {"fit", "Fit a model to a table, and print its error on held-out rows",
          "difftree fit reactor.csv --target A,B,C -o model.json", arguments,
          [values] { return run_fit(*values); }};
}

const Registration kFit(make_fit_command);

}  // namespace
}  // namespace difftree::cli
