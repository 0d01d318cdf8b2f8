#include "report/decision_section.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "commands/optimum_output.hpp"
#include "difftree/labels.hpp"
#include "report/html.hpp"
#include "report/report_charts.hpp"
#include "report/summary.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

constexpr std::size_t kNearestRunCount = 5;

std::string describe_objective(const Model& model, const Column& column) {
  if (const auto* text = std::get_if<std::string>(&column)) return *text;
  return model.outputs.names.at(static_cast<std::size_t>(std::get<std::int64_t>(column)));
}

std::string render_problem(const Model& model, const ParetoOptions& decision) {
  std::vector<std::string> lines;
  for (const auto& [verb, columns] :
       {std::pair("Maximise", &decision.maximize), std::pair("Minimise", &decision.minimize)}) {
    for (const Column& column : *columns) {
      lines.push_back(format_string("{} {}", verb, describe_objective(model, column)));
    }
  }
  for (const std::string& constraint : decision.problem.constraints) {
    lines.push_back("Subject to " + constraint);
  }
  if (const auto confidence = decision.problem.confidence) {
    lines.push_back(format_string("With {:g}% confidence in the true system", 100 * *confidence));
  }
  return render_list(lines);
}

std::string render_missing_answer(OptimizeStatus status, std::span<const std::string> conflict) {
  if (status != OptimizeStatus::infeasible) {
    return render_element("p", "The time limit passed before a feasible point was found.");
  }
  std::vector<TableRow> rows;
  for (const std::string& constraint : conflict) rows.push_back({constraint});
  return render_element("p", "No point within the bounds satisfies the constraints.") +
         (rows.empty() ? "" : render_table({"cannot hold together"}, rows));
}

std::string describe_optimum(const Optimum& optimum) {
  std::string text =
      optimum.status == OptimizeStatus::optimal
          ? format_string("The model's global optimum is {:.5g}.", optimum.objective)
          : format_string("The best point within the time limit gives {:.5g}; the bound is {:.5g}.",
                          optimum.objective, optimum.bound);
  if (!optimum.in_domain.value_or(true)) {
    text += " It lies outside the data domain, where the model extrapolates.";
  }
  if (optimum.failure_probability) {
    text += format_string(" A run there fails with a probability of {:.0f}%.",
                          100 * *optimum.failure_probability);
  }
  return text;
}

std::string render_optimum_values(const Model& model, const Optimum& optimum) {
  const std::vector<std::string> values = format_optimum_inputs(model, optimum);
  std::vector<TableRow> inputs, outputs;
  for (std::size_t j = 0; j < values.size(); ++j) {
    inputs.push_back({model.inputs.names[j], values[j], describe_input(model.inputs, j)});
  }
  TableRow header{"output", "prediction"};
  if (!optimum.y_lower.empty()) header.emplace_back("90% interval");
  for (std::size_t k = 0; k < optimum.y.size(); ++k) {
    outputs.push_back({model.outputs.names[k], format_string("{:.5g}", optimum.y[k])});
    if (optimum.y_lower.empty()) continue;
    outputs.back().push_back(
        format_string("{:.5g} to {:.5g}", optimum.y_lower[k], optimum.y_upper[k]));
  }
  return render_columns(std::vector{render_table({"input", "value", "range of the runs"}, inputs),
                                    render_table(header, outputs)});
}

std::string render_active_constraints(const Optimum& optimum) {
  if (optimum.active_constraints.empty()) return "";
  std::vector<TableRow> rows;
  for (const ActiveConstraint& active : optimum.active_constraints) {
    rows.push_back({active.text, std::isnan(active.shadow_price)
                                     ? "–"
                                     : format_string("{:.3g}", active.shadow_price)});
  }
  return render_element("h3", "Active constraints") +
         render_element("p",
                        "A shadow price is the change in the objective when the constraint's "
                        "right-hand side rises by 1.") +
         render_table({"constraint", "shadow price"}, rows);
}

TableRow make_column_header(const Model& model, std::string first) {
  TableRow header{std::move(first)};
  header.insert(header.end(), model.inputs.names.begin(), model.inputs.names.end());
  header.insert(header.end(), model.outputs.names.begin(), model.outputs.names.end());
  return header;
}

// `values` are the inputs, then the outputs.
TableRow format_run(const Model& model, std::string first, VectorView values) {
  TableRow row{std::move(first)};
  for (std::size_t j = 0; j < model.input_count() + model.output_count(); ++j) {
    if (find_categorical(model.inputs, j) != nullptr) {
      row.push_back(format_input_value(model.inputs, j, values[j]));
    } else {
      row.push_back(std::isnan(values[j]) ? "missing" : format_string("{:.5g}", values[j]));
    }
  }
  return row;
}

TableRow format_predicted_run(const Model& model, std::string first, const Optimum& optimum) {
  Vector values = optimum.x;
  values.insert(values.end(), optimum.y.begin(), optimum.y.end());
  return format_run(model, std::move(first), values);
}

std::string render_nearest_runs(const Model& model, const Table& table, const Optimum& optimum) {
  std::vector<TableRow> rows{format_predicted_run(model, "optimum (predicted)", optimum)};
  for (const std::size_t i :
       find_nearest_rows(model, table.dataset().X, optimum.x, kNearestRunCount)) {
    rows.push_back(
        format_run(model, format_string("line {}", table.line_numbers[i]), table.values.row(i)));
  }
  return render_element("h3", "Nearest runs") +
         render_table(make_column_header(model, "run"), rows);
}

std::string render_front(const Model& model, const ParetoFront& front) {
  if (front.points.empty()) return render_missing_answer(front.status, front.conflict);
  const std::size_t objective_count = front.objective_names.size();
  std::vector<Chart> charts;
  for (std::size_t k = 1; k < objective_count; ++k) charts.push_back(make_front_chart(front, k));

  TableRow header = make_column_header(model, "point");
  std::vector<TableRow> rows;
  for (const Optimum& point : front.points) {
    rows.push_back(format_predicted_run(model, std::to_string(rows.size() + 1), point));
  }
  for (std::size_t k = 0; k < objective_count; ++k) {
    if (std::ranges::count(header, front.objective_names[k]) > 0) continue;
    header.push_back(front.objective_names[k]);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      rows[i].push_back(format_string("{:.5g}", front.objectives(i, k)));
    }
  }
  return render_element("p", front.status == OptimizeStatus::optimal
                                 ? "At each point, no objective can improve unless another worsens."
                                 : "The time limit passed before the front was complete.") +
         render_charts(charts) + render_table(header, rows);
}

}  // namespace

DecisionSection render_decision_section(const Model& model, const Table& table,
                                        const ReportOptions& options) {
  const ParetoOptions& decision = options.decision;
  const std::size_t objective_count = decision.maximize.size() + decision.minimize.size();
  if (objective_count == 0) return {};
  if (objective_count > 1) {
    const ParetoFront front = find_pareto_front(model, decision, options.control);
    return {render_element("h2", "Pareto front") + render_problem(model, decision) +
            render_front(model, front)};
  }
  OptimizeOptions problem = decision.problem;
  if (decision.maximize.empty()) {
    problem.minimize = decision.minimize.front();
  } else {
    problem.maximize = decision.maximize.front();
  }
  const Optimum optimum = optimize(model, problem, options.control);
  const std::string heading = render_element("h2", "Optimum") + render_problem(model, decision);
  if (optimum.x.empty()) return {heading + render_missing_answer(optimum.status, optimum.conflict)};
  return {heading + render_element("p", describe_optimum(optimum)) +
              render_optimum_values(model, optimum) + render_active_constraints(optimum) +
              render_nearest_runs(model, table, optimum),
          optimum.x};
}

}  // namespace difftree::cli
