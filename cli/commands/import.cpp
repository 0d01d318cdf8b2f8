#include <algorithm>
#include <memory>

#include "arguments.hpp"
#include "console.hpp"
#include "difftree/foreign_ensemble.hpp"
#include "difftree/training_rows.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

struct ImportArguments {
  std::string source;
  std::string output;
  std::string data;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::string decimal_mark;
  std::string encoding;
};

// Adds the codes that the table holds in each categorical column without labels.
void add_table_codes(const ImportArguments& arguments, const TableOptions& options,
                     ForeignEnsemble& ensemble) {
  for (const CodedColumn& column : std::vector(ensemble.coded_columns)) {
    if (!column.labels.empty()) continue;
    const InputSchema schema{.names = {ensemble.column_names.at(column.index)}};
    add_known_codes(ensemble, column.index,
                    read_table(arguments.data, schema, options).values.values());
  }
}

Model import_model(const ImportArguments& arguments) {
  ForeignEnsemble ensemble = read_ensemble_file(arguments.source);
  if (!arguments.input_names.empty()) ensemble.column_names = split_names(arguments.input_names);
  if (arguments.data.empty()) return import_tree_ensemble(ensemble);
  require(ensemble.column_names.size() == ensemble.column_count,
          "--data needs the names of the model's {} inputs: give them in order with --inputs",
          ensemble.column_count);
  const TableOptions options{.decimal_mark = parse_decimal_mark(arguments.decimal_mark),
                             .encoding = arguments.encoding};
  add_table_codes(arguments, options, ensemble);
  Model model = import_tree_ensemble(ensemble);
  const Table table = read_table(arguments.data, model.inputs, options);
  // Restores the spaces that LightGBM replaced by underscores.
  for (std::size_t j = 0; j < model.input_count() && arguments.input_names.empty(); ++j) {
    std::string name = table.input_names[j];
    std::ranges::replace(name, ' ', '_');
    if (name == model.inputs.names[j]) model.inputs.names[j] = table.input_names[j];
  }
  return attach_training_rows(model, MatrixView(table.values).slice_cols(0, model.input_count()));
}

ExitCode run_import(const ImportArguments& arguments) {
  require_distinct_files(arguments.output, {arguments.source, arguments.data});
  Model model = import_model(arguments);
  if (!arguments.output_names.empty()) {
    const std::vector<std::string> names = split_names(arguments.output_names);
    require(names.size() == model.output_count(), "--target has {} names for {} outputs",
            names.size(), model.output_count());
    model.outputs.names = names;
    check_model(model);
  }
  save_model(model, arguments.output);
  const std::vector<AxisAlignedTree>& trees = std::get<TreeEnsemble>(model.function).trees;
  print_result(format_string("Imported {} trees with the inputs {} and the outputs {}.\n",
                             trees.size(), quote_list(model.inputs.names),
                             quote_list(model.outputs.names)));
  if (!model.inputs.box) {
    print_message(
        "The file records no input ranges: import it with --data, or pass --bound to "
        "the other commands.");
  }
  return ExitCode::success;
}

Command make_import_command() {
  const auto values = std::make_shared<ImportArguments>();
  return {
      "import",
      "Convert a LightGBM or XGBoost model to a model file",
      "difftree import lightgbm.txt -o model.json --data training.csv",
      {{"source", &values->source, "FILE", "The file that the library's save_model wrote", true},
       {"-o,--output", &values->output, "FILE", "The model file to write", true},
       {"--data", &values->data, "CSV", "The training rows, which give a box and a data domain"},
       {"--inputs", &values->input_names, "NAMES", "The names of the inputs, in order"},
       {"--target", &values->output_names, "NAMES", "The names of the outputs, in order"},
       make_decimal_argument(values->decimal_mark),
       make_encoding_argument(values->encoding)},
      [values] { return run_import(*values); }};
}

const Registration kImport(make_import_command);

}  // namespace
}  // namespace difftree::cli
