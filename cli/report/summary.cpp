#include "report/summary.hpp"

#include <algorithm>

#include "difftree/outliers.hpp"
#include "difftree/surrogate.hpp"
#include "json_labels.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

std::string_view describe_kind(const Model& model) {
  switch (model.kind) {
    case ModelKind::soft_tree:
      return model.is_crisp() ? "a hardened tree" : "a soft tree";
    case ModelKind::forest:
    case ModelKind::forest_classifier:
      return "a forest";
    case ModelKind::classifier:
      return "a soft classification tree";
    case ModelKind::affine_tree:
      return "an affine tree";
    case ModelKind::cart:
      return "a CART tree";
    case ModelKind::smoother:
      return "a piecewise-linear curve";
    case ModelKind::hinge:
      return "a hinge model";
    case ModelKind::tree_ensemble:
      return "a tree ensemble";
    default:
      return "a ReLU network";
  }
}

std::string format_input_types(const Model& model) {
  const InputSchema& inputs = model.inputs;
  std::string text;
  for (const CategoricalInput& input : inputs.categoricals) {
    text += format_string("  {} is {}\n", quote_string(inputs.names[input.index]),
                          describe_input(inputs, input.index));
  }
  for (const std::size_t index : inputs.integers) {
    text += format_string("  {} is {}\n", quote_string(inputs.names[index]),
                          describe_input(inputs, index));
  }
  return text;
}

std::string format_missing_outputs(const Model& model, const Dataset& data) {
  const std::int64_t failed_count = model.report.findings.failed_row_count;
  std::string text;
  if (failed_count > 0) {
    text = format_string(
        "Failed runs, which have no output: {}. The data domain leaves out where runs fail.\n",
        failed_count);
  }
  for (std::size_t k = 0; k < data.y.cols(); ++k) {
    std::int64_t missing_count = -failed_count;
    for (std::size_t i = 0; i < data.y.rows(); ++i)
      missing_count += std::isnan(data.y(i, k)) ? 1 : 0;
    if (missing_count <= 0) continue;
    text += format_string("Rows that lack {} but serve the other outputs: {}.\n",
                          quote_string(model.outputs.names[k]), missing_count);
  }
  return text;
}

std::string format_screening_report(const Model& model, const Table& table) {
  constexpr std::size_t kMaxListedCellCount = 20;
  const FitFindings& findings = model.report.findings;
  std::string text;
  if (findings.outlier_row_count > 0) {
    text =
        format_string("Left out {} {}; if a value is real, give its line to --keep-lines:\n",
                      findings.outlier_row_count, findings.outlier_row_count == 1 ? "row" : "rows");
  }
  for (std::size_t i = 0; i < std::min(findings.outliers.size(), kMaxListedCellCount); ++i) {
    const Outlier& outlier = findings.outliers[i];
    text += format_string("  line {}: {}\n", table.line_numbers.at(outlier.row),
                          describe_outlier(outlier));
  }
  if (findings.outliers.size() > kMaxListedCellCount) text += "  and more, which --json lists\n";
  for (const std::int64_t k : findings.log_outputs) {
    text += format_string("{} spans decades, and was fitted for relative error.\n",
                          quote_string(model.outputs.names[k]));
  }
  return text;
}

}  // namespace

std::string format_error_table(const Model& model) {
  std::size_t width = std::string_view("output").size();
  for (const std::string& name : model.outputs.names) width = std::max(width, name.size());
  const std::string& unit = model.report.held_out->unit;
  std::string text = format_string(
      "Error on {} held-out rows{}:\n  {:<{}}  {:>10}  {:>11}\n", model.report.held_out->rows,
      unit == "rows" ? "" : ", split by " + unit, "output", width, "RMSE", "RMSE/spread");
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    const double rmse = model.report.held_out->rmse[k];
    text += format_string("  {:<{}}  {:>10.3g}  {:>10.3g}%\n", model.outputs.names[k], width, rmse,
                          100 * rmse / model.outputs.scaling.scale[k]);
  }
  return text;
}

std::string describe_input(const InputSchema& inputs, std::size_t index) {
  if (const CategoricalInput* input = find_categorical(inputs, index)) {
    std::vector<std::string> labels;
    for (const Label& level : input->levels) labels.push_back(format_label(level));
    return "categorical: " + quote_list(labels);
  }
  std::string type = std::ranges::binary_search(inputs.integers, index) ? "integer" : "real";
  if (!inputs.box) return type;
  return format_string("{}: {:.6g} to {:.6g}", type, inputs.box->lo[index], inputs.box->hi[index]);
}

std::string describe_model(const Model& model) {
  if (model.is_crisp()) {
    const std::int64_t binaries = count_binaries(model);
    return format_string("{} with {} {}", describe_kind(model), binaries,
                         binaries == 1 ? "binary" : "binaries");
  }
  const std::size_t trees = model.get_soft_trees().size();
  return format_string("{} of {}depth {}", describe_kind(model),
                       trees > 1 ? format_string("{} trees of ", trees) : "",
                       model.get_soft_trees().front().depth);
}

std::string format_fit_summary_text(const Model& model, const Table& table) {
  const Dataset data = table.dataset();
  std::string text = format_string("Fitted {} to {} rows{}.\nInputs: {}\n", describe_model(model),
                                   data.X.rows() - model.report.findings.outlier_row_count -
                                       model.report.findings.failed_row_count,
                                   data.dydx.empty() ? "" : " and their gradients",
                                   quote_list(model.inputs.names));
  text += format_input_types(model) + format_missing_outputs(model, data);
  text += format_screening_report(model, table);
  if (!model.report.candidates.empty()) text += "Compared, by mean RMSE/spread on held-out rows:\n";
  for (const Candidate& candidate : model.report.candidates) {
    text += format_string("{} {:>8.3g}%  {}\n", candidate.chosen ? '*' : ' ', 100 * candidate.error,
                          candidate.name);
  }
  if (model.report.findings.reached_time_limit) text += "The time limit ended the search.\n";
  for (const std::string& failure : model.report.candidate_failures) {
    text += format_string("Not compared: {}\n", failure);
  }
  if (model.is_classifier()) {
    text += format_string("Classes: {}\n", quote_list(model.outputs.classes));
  } else {
    text += model.report.held_out ? format_error_table(model)
                                  : "No rows were held out, so the error is unknown.\n";
  }
  return text;
}

std::string format_fit_summary_json(const Model& model, const Table& table) {
  const Dataset data = table.dataset();
  OrderedJson summary{{"kind", kind_name(model.kind)},
                      {"rows", data.X.rows()},
                      {"gradients", !data.dydx.empty()},
                      {"inputs", model.inputs.names},
                      {"outputs", model.outputs.names}};
  if (model.is_crisp()) summary["binaries"] = count_binaries(model);
  for (const CategoricalInput& input : model.inputs.categoricals) {
    for (const Label& level : input.levels) {
      summary["categorical"][model.inputs.names[input.index]].push_back(encode_json_label(level));
    }
  }
  for (const std::size_t index : model.inputs.integers)
    summary["integer"].push_back(model.inputs.names[index]);
  if (model.failure_log_odds) summary["failed_rows"] = model.report.findings.failed_row_count;
  if (model.is_classifier()) summary["classes"] = model.outputs.classes;
  if (model.report.held_out && !model.is_classifier()) {
    summary["held_out_rows"] = model.report.held_out->rows;
    summary["held_out_unit"] = model.report.held_out->unit;
    for (std::size_t k = 0; k < model.output_count(); ++k) {
      summary["held_out_rmse"][model.outputs.names[k]] = model.report.held_out->rmse[k];
    }
  }
  for (const Candidate& candidate : model.report.candidates) {
    summary["candidates"].push_back({{"name", candidate.name},
                                     {"binaries", candidate.binaries},
                                     {"error", encode_json_number(candidate.error)},
                                     {"chosen", candidate.chosen}});
  }
  const FitFindings& findings = model.report.findings;
  if (findings.outlier_row_count > 0) summary["outlier_rows"] = findings.outlier_row_count;
  for (const Outlier& outlier : findings.outliers) {
    summary["outliers"].push_back({{"line", table.line_numbers.at(outlier.row)},
                                   {"column", outlier.column},
                                   {"value", outlier.value},
                                   {"reason", outlier.reason}});
    if (outlier.expected) summary["outliers"].back()["expected"] = *outlier.expected;
  }
  for (const std::int64_t k : findings.log_outputs)
    summary["log_outputs"].push_back(model.outputs.names[k]);
  if (findings.reached_time_limit) summary["reached_time_limit"] = true;
  if (!model.report.candidate_failures.empty())
    summary["candidate_failures"] = model.report.candidate_failures;
  return dump_json(summary) + '\n';
}

}  // namespace difftree::cli
