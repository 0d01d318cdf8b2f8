#include "report/runs_page.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "difftree/labels.hpp"
#include "report/html.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

Chart make_convergence_chart(const std::string& objective, const RunHistory& history) {
  Series feasible{.mark = Mark::points, .label = "feasible"};
  Series infeasible{.mark = Mark::points, .colour = colour::kGrey, .label = "infeasible"};
  Series failed{.mark = Mark::vertical_rules, .colour = colour::kOrange, .label = "failed"};
  Series best{.colour = colour::kBlack, .label = "best so far"};
  for (std::size_t i = 0; i < history.statuses.size(); ++i) {
    const auto number = static_cast<double>(i + 1);
    const RunStatus status = history.statuses[i];
    Series& series = status == RunStatus::failed     ? failed
                     : status == RunStatus::feasible ? feasible
                                                     : infeasible;
    series.x.push_back(number);
    if (status != RunStatus::failed) series.y.push_back(history.objectives[i]);
    if (std::isnan(history.best_objectives[i])) continue;
    best.x.insert(best.x.end(), 2, number);
    best.y.insert(best.y.end(), {best.y.empty() ? history.best_objectives[i] : best.y.back(),
                                 history.best_objectives[i]});
  }
  Chart chart{.title = "Convergence",
              .x_label = "run",
              .y_label = objective,
              .series = {failed, infeasible, feasible, best},
              .width = 720};
  std::erase_if(chart.series, [](const Series& series) { return series.x.empty(); });
  return chart;
}

std::string render_failure_counts(const RunTable& runs, const RunHistory& history) {
  std::map<std::string, std::size_t> counts;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (history.statuses[i] != RunStatus::failed) continue;
    const bool has_reason = i < runs.failure_reasons.size() && !runs.failure_reasons[i].empty();
    ++counts[has_reason ? runs.failure_reasons[i] : "an output is missing"];
  }
  std::vector<TableRow> rows;
  for (const auto& [reason, count] : counts) rows.push_back({reason, std::to_string(count)});
  return rows.empty()
             ? ""
             : render_element("h2", "Failed runs") + render_table({"Reason", "Runs"}, rows);
}

}  // namespace

std::vector<std::pair<std::string, std::string>> list_run_values(const SimulatorProblem& problem,
                                                                 const RunTable& runs,
                                                                 std::size_t run) {
  const InputSchema inputs = make_input_schema(problem.inputs);
  std::vector<std::pair<std::string, std::string>> values;
  for (std::size_t j = 0; j < runs.X.cols(); ++j)
    values.emplace_back(inputs.names[j], format_input_value(inputs, j, runs.X(run, j)));
  for (std::size_t k = 0; k < runs.y.cols(); ++k)
    values.emplace_back(runs.output_names[k], format_string("{:.9g}", runs.y(run, k)));
  return values;
}

std::string render_runs_page(const SimulatorProblem& problem, const RunTable& runs) {
  const RunHistory history = evaluate_runs(problem, runs);
  const std::string objective = problem.maximize.value_or(problem.minimize.value_or(""));
  const std::string title =
      (problem.maximize ? "Runs to maximize " : "Runs to minimize ") + objective;
  const auto failed_count =
      static_cast<std::size_t>(std::ranges::count(history.statuses, RunStatus::failed));
  std::string body = render_element("h1", title);
  body += render_element(
      "p", format_string("{} runs: {} feasible and {} failed.", runs.size(),
                         std::ranges::count(history.statuses, RunStatus::feasible), failed_count));
  for (const std::string& constraint : problem.constraints)
    body += render_element("p", "Subject to " + constraint);
  if (failed_count < runs.size())
    body += render_charts(std::vector{make_convergence_chart(objective, history)});
  if (const std::optional<std::size_t> best = history.best_index) {
    std::vector<TableRow> rows;
    for (const auto& [name, value] : list_run_values(problem, runs, *best))
      rows.push_back({name, value});
    body += render_element("h2", format_string("Best run: number {}, objective {:.9g}", *best + 1,
                                               history.objectives[*best]));
    body += render_table({"Column", "Value"}, rows);
  }
  return render_document(title, body + render_failure_counts(runs, history));
}

}  // namespace difftree::cli
