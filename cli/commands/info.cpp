#include <algorithm>
#include <memory>
#include <optional>

#include "arguments.hpp"
#include "console.hpp"
#include "difftree/sensitivity.hpp"
#include "difftree/surrogate.hpp"
#include "json_labels.hpp"
#include "report/summary.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

struct InfoArguments {
  std::string model;
  std::vector<std::string> bounds;
  bool json = false;
  int threads = 0;
};

std::string describe_data_domain(const Model& model) {
  const DataDomain& domain = model.inputs.domain;
  if (!model.inputs.box) return "none; give --bound for the sensitivity of the outputs";
  if (domain.is_whole_box()) return "the whole training box";
  return format_string("the training box with {} cut(s) and {} region(s)", domain.cuts.h.size(),
                       domain.regions.size());
}

std::string format_info_text(const Model& model, const std::optional<Sensitivity>& sensitivity) {
  std::string text = format_string("Model: {}\nInputs:\n", describe_model(model));
  std::size_t width = 0;
  for (const std::string& name : model.inputs.names) width = std::max(width, name.size());
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    text += format_string("  {:<{}}  {}\n", model.inputs.names[j], width,
                          describe_input(model.inputs, j));
  }
  text += format_string("Outputs: {}\n", quote_list(model.outputs.names));
  if (model.is_classifier())
    text += format_string("Classes: {}\n", quote_list(model.outputs.classes));
  if (model.outputs.link != OutputLink::identity) {
    text += format_string("Link: {}\n", get_link_name(model.outputs.link));
  }
  text += format_string("Data domain: {}\n", describe_data_domain(model));
  const FitReport& report = model.report;
  if (report.findings.failed_row_count > 0) {
    text += format_string("Failed runs: {}\n", report.findings.failed_row_count);
  }
  if (report.findings.outlier_row_count > 0) {
    text += format_string("Rows left out as outliers: {}\n", report.findings.outlier_row_count);
  }
  if (report.constraints) {
    text += format_string("Constraints: {}\n", quote_list(report.constraints->constraints));
  }
  if (report.held_out && !model.is_classifier()) text += format_error_table(model);
  return sensitivity ? text + describe(model, *sensitivity) : text;
}

OrderedJson encode_input_schema(const InputSchema& inputs, std::size_t index) {
  OrderedJson input{{"name", inputs.names[index]}};
  if (const CategoricalInput* categorical = find_categorical(inputs, index)) {
    input["type"] = "categorical";
    for (const Label& level : categorical->levels)
      input["levels"].push_back(encode_json_label(level));
    return input;
  }
  input["type"] = std::ranges::binary_search(inputs.integers, index) ? "integer" : "real";
  if (inputs.box) {
    input["min"] = encode_json_input(inputs, index, inputs.box->lo[index]);
    input["max"] = encode_json_input(inputs, index, inputs.box->hi[index]);
  }
  return input;
}

std::string format_info_json(const Model& model, const std::optional<Sensitivity>& sensitivity) {
  OrderedJson info{{"kind", kind_name(model.kind)}};
  if (model.is_crisp()) info["binaries"] = count_binaries(model);
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    info["inputs"].push_back(encode_input_schema(model.inputs, j));
  }
  info["outputs"] = model.outputs.names;
  if (model.is_classifier()) info["classes"] = model.outputs.classes;
  info["link"] = get_link_name(model.outputs.link);
  info["domain_cuts"] = model.inputs.domain.cuts.h.size();
  info["domain_regions"] = model.inputs.domain.regions.size();
  const FitReport& report = model.report;
  info["failed_rows"] = report.findings.failed_row_count;
  info["outlier_rows"] = report.findings.outlier_row_count;
  if (report.constraints) info["constraints"] = report.constraints->constraints;
  for (std::size_t k = 0; k < model.output_count() && !model.is_classifier(); ++k) {
    const std::string& output = model.outputs.names[k];
    if (report.held_out) info["held_out_rmse"][output] = report.held_out->rmse[k];
    for (std::size_t j = 0; sensitivity && j < model.input_count(); ++j) {
      info["sensitivity"][output][model.inputs.names[j]] = {
          {"total_sobol_index", encode_json_number(sensitivity->total_sobol_index(k, j))},
          {"max_slope", encode_json_number(sensitivity->max_slope(k, j))},
          {"mean_squared_slope", encode_json_number(sensitivity->mean_squared_slope(k, j))}};
    }
  }
  return dump_json(info) + '\n';
}

ExitCode run_info(const InfoArguments& arguments) {
  const Model model = load_model(arguments.model);
  std::optional<Sensitivity> sensitivity;
  if (!arguments.bounds.empty() || (model.inputs.box && !model.is_classifier())) {
    sensitivity = compute_sensitivity(model, {parse_bounds(arguments.bounds, model)},
                                      make_terminal_control(arguments.threads));
  }
  print_result((arguments.json ? format_info_json : format_info_text)(model, sensitivity));
  return ExitCode::success;
}

Command make_info_command() {
  const auto values = std::make_shared<InfoArguments>();
  return {"info",
          "Describe a model: its inputs, its error, and how much each input matters",
          "difftree info model.json",
          {make_model_argument(values->model), make_bound_argument(values->bounds),
           make_json_argument(values->json), make_threads_argument(values->threads)},
          [values] { return run_info(*values); }};
}

const Registration kInfo(make_info_command);

}  // namespace
}  // namespace difftree::cli
