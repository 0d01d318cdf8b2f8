#include "report/model_sections.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "difftree/certify.hpp"
#include "difftree/failures.hpp"
#include "difftree/labels.hpp"
#include "difftree/sensitivity.hpp"
#include "report/html.hpp"
#include "report/report_charts.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

constexpr std::size_t kMaxRankedInputCount = 12;

std::string render_input_ranking(const Model& model, const Sensitivity& sensitivity,
                                 std::size_t k) {
  const VectorView indices = sensitivity.total_sobol_index.row(k);
  std::vector<std::size_t> order(indices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t j) { return indices[j]; });
  order.resize(std::min(order.size(), kMaxRankedInputCount));
  std::vector<TableRow> rows;
  Vector bar_lengths;
  for (const std::size_t j : order) {
    rows.push_back({model.inputs.names[j],
                    format_string("{:.3g}", std::sqrt(sensitivity.mean_squared_slope(k, j))),
                    format_string("{:.3g}", sensitivity.max_slope(k, j)),
                    format_string("{:.1f}%", 100 * indices[j])});
    bar_lengths.push_back(indices[j]);
  }
  return render_element("h3", model.outputs.names[k]) +
         render_bar_table({"input", "RMS slope", "largest slope", "total Sobol index"}, rows,
                          bar_lengths);
}

std::vector<bool> find_failed_runs(MatrixView y) {
  std::vector<bool> has_failed(y.rows(), true);
  for (std::size_t i = 0; i < y.rows(); ++i) {
    for (std::size_t k = 0; k < y.cols(); ++k) has_failed[i] = has_failed[i] && std::isnan(y(i, k));
  }
  return has_failed;
}

// For the discrete input j.
std::string render_failures_by_level(const Model& model, std::size_t j, MatrixView X,
                                     const std::vector<bool>& has_failed) {
  std::map<double, std::pair<std::size_t, double>> counts;  // Of runs and of failures.
  for (std::size_t i = 0; i < X.rows(); ++i) {
    auto& [run_count, failure_count] = counts[X(i, j)];
    ++run_count;
    failure_count += has_failed[i] ? 1 : 0;
  }
  std::vector<TableRow> rows;
  Vector rates;
  for (const auto& [level, count] : counts) {
    rates.push_back(count.second / count.first);
    rows.push_back({format_input_value(model.inputs, j, level), std::to_string(count.first),
                    format_string("{:.0f}%", 100 * rates.back())});
  }
  return render_bar_table({model.inputs.names[j], "runs", "failed"}, rows, rates);
}

std::string format_rounded_input(const Model& model, std::size_t j, double value) {
  return find_categorical(model.inputs, j) != nullptr ? format_input_value(model.inputs, j, value)
                                                      : format_string("{:.6g}", value);
}

}  // namespace

std::string render_ranking_section(const Model& model, const ReportOptions& options) {
  const Sensitivity sensitivity =
      compute_sensitivity(model, {.bounds = options.cut.bounds, .samples = 4'096}, options.control);
  const std::string html =
      render_element("h2", "Ranking of the inputs") +
      render_element("p",
                     "The total Sobol index is the fraction of an output's variance over the box "
                     "that involves the input. A slope is in units of the output per unit of the "
                     "input, or between two levels.");
  std::vector<std::string> rankings;
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    rankings.push_back(render_input_ranking(model, sensitivity, k));
  }
  return html + render_columns(rankings);
}

std::string render_accuracy_section(const Model& model, const Parity& parity,
                                    std::size_t excluded_row_count) {
  const auto format_error = [](double error) {
    return std::isnan(error) ? "–" : format_string("{:.3g}", error);
  };
  TableRow header{"output", "RMSE", "largest error", "R²"};
  if (model.report.held_out) header.emplace_back("RMSE on rows held out of the fit");
  std::vector<TableRow> rows;
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    rows.push_back({model.outputs.names[k], format_error(parity.rmse[k]),
                    format_error(parity.max_error[k]),
                    std::isnan(parity.r2[k]) ? "–" : format_string("{:.6f}", parity.r2[k])});
    if (model.report.held_out) rows.back().push_back(format_error(model.report.held_out->rmse[k]));
  }
  std::string text = "Errors on training rows underestimate the error on new rows.";
  if (excluded_row_count > 0) {
    text += format_string(" Rows that the fit excluded as outliers are not counted: {}.",
                          excluded_row_count);
  }
  return render_element("h2", "Accuracy") + render_element("p", text) + render_table(header, rows);
}

std::string render_failure_section(const Model& model, const Dataset& data,
                                   const ReportOptions& options) {
  if (!model.failure_log_odds) return "";
  const std::vector<bool> has_failed = find_failed_runs(data.y);
  const Vector probabilities = predict_failure(model, data.X, {.threads = options.control.threads});
  std::size_t correct_count = 0;
  for (std::size_t i = 0; i < has_failed.size(); ++i) {
    correct_count += (probabilities[i] > 0.5) == has_failed[i] ? 1 : 0;
  }
  std::string html =
      render_element("h2", "Where runs fail") +
      render_element("p", format_string("{} of the {} runs failed. The model predicts the outcome "
                                        "of {}, and its data domain excludes where runs fail.",
                                        std::ranges::count(has_failed, true), has_failed.size(),
                                        correct_count));
  std::vector<std::string> tables;
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    if (find_categorical(model.inputs, j) != nullptr ||
        std::ranges::count(model.inputs.integers, j) > 0) {
      tables.push_back(render_failures_by_level(model, j, data.X, has_failed));
    }
  }
  html += render_columns(tables);
  if (count_cut_inputs(model, options.cut.bounds) < 2) return html;
  const Model failure_model = make_failure_model(model);
  // A map through the least certain run shows the boundary.
  CutOptions cut = options.cut;
  const auto least_certain = std::ranges::min_element(
      probabilities, {}, [](double value) { return std::abs(value - 0.5); });
  data.X.copy_row(static_cast<std::size_t>(least_certain - probabilities.begin()), cut.point);
  const Slice plane = slice(failure_model, cut);
  const std::string location = describe_held_inputs(model, plane.box);
  if (!location.empty()) {
    html += render_element("p", format_string("The map is drawn {}.", location));
  }
  return html + render_charts(std::vector{make_outcome_chart(model, plane, data.X, has_failed),
                                          make_failure_chart(failure_model, plane)});
}

std::string render_constraint_section(const Model& model) {
  if (!model.report.constraints) return "";
  const ConstraintReport& report = *model.report.constraints;
  std::vector<TableRow> constraints, errors, violations;
  for (const std::string& constraint : report.constraints) constraints.push_back({constraint});
  for (std::size_t k = 0; k < report.rmse.size(); ++k) {
    errors.push_back({model.outputs.names[k], format_string("{:.3g}", report.rmse[k]),
                      format_string("{:.3g}", report.unconstrained_rmse.at(k))});
  }
  for (const RowViolation& row : report.worst_rows) {
    violations.push_back({report.constraints.at(static_cast<std::size_t>(row.constraint)),
                          std::to_string(row.row + 1), format_string("{:.3g}", row.violation)});
  }
  return render_element("h2", "Constraints on the fit") +
         render_table({"proven throughout the training box"}, constraints) +
         render_table({"output", "training RMSE", "without the constraints"}, errors) +
         (violations.empty()
              ? ""
              : render_table({"constraint", "violated by training row", "violation"}, violations));
}

std::string render_certificate_section(const Model& model, const ReportOptions& options) {
  const Certificate certificate = certify(
      model,
      {.bounds = options.cut.bounds, .time_limit = options.time_limit, .control = options.control});
  const Box box = resolve_cut_box(model, options.cut.bounds);
  const bool has_jumps =
      std::ranges::any_of(certificate.max_jump, [](double jump) { return jump > 0; });
  std::vector<TableRow> inputs, outputs;
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    const bool has_witness = j < certificate.witness.size();
    inputs.push_back({model.inputs.names[j], format_rounded_input(model, j, box.lo[j]),
                      format_rounded_input(model, j, box.hi[j]),
                      has_witness ? format_rounded_input(model, j, certificate.witness[j]) : ""});
  }
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    outputs.push_back({model.outputs.names[k], format_string("{:.3g}", certificate.max_jump[k])});
  }
  return render_element("h2", "Certificate") + render_element("p", describe(model, certificate)) +
         render_table({"input", "from", "to", has_jumps ? "largest jump at" : "steepest at"},
                      inputs) +
         (has_jumps ? render_table({"output", "largest jump"}, outputs) : "");
}

}  // namespace difftree::cli
