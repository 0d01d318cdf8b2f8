#include "difftree/pareto.hpp"

#include <algorithm>
#include <memory>

#include "arguments.hpp"
#include "commands/optimum_output.hpp"
#include "commands/problem_arguments.hpp"
#include "console.hpp"
#include "difftree/labels.hpp"
#include "output_stream.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

struct ParetoRequest {
  std::string model;
  std::vector<std::string> maximize;
  std::vector<std::string> minimize;
  ProblemArguments problem;
  int point_count = 20;
  std::string output;
  std::optional<double> time_limit;
  int threads = 0;
  bool json = false;
};

using FrontCells = std::vector<std::vector<std::string>>;

// A header, then one row per point: the inputs, the outputs, and the objectives that are neither.
FrontCells make_front_cells(const Model& model, const ParetoFront& front, bool is_rounded) {
  std::vector<std::string> header = model.inputs.names;
  header.insert(header.end(), model.outputs.names.begin(), model.outputs.names.end());
  std::vector<std::size_t> expressions;
  for (std::size_t k = 0; k < front.objective_names.size(); ++k) {
    if (std::ranges::find(header, front.objective_names[k]) != header.end()) continue;
    header.push_back(front.objective_names[k]);
    expressions.push_back(k);
  }
  const auto format_value = [&](double value) {
    return is_rounded ? format_string("{:.6g}", value) : format_string("{}", value);
  };
  FrontCells cells{header};
  for (std::size_t i = 0; i < front.points.size(); ++i) {
    const Optimum& point = front.points[i];
    std::vector<std::string>& row = cells.emplace_back();
    if (is_rounded) row = format_optimum_inputs(model, point);
    for (std::size_t j = row.size(); j < point.x.size(); ++j) {
      row.push_back(format_input_value(model.inputs, j, point.x[j]));
    }
    for (const double value : point.y) row.push_back(format_value(value));
    for (const std::size_t k : expressions) row.push_back(format_value(front.objectives(i, k)));
  }
  return cells;
}

std::string format_front_table(const Model& model, const ParetoFront& front) {
  if (front.points.empty()) {
    return format_string("status  {}\n", status_name(front.status)) +
           format_conflict(front.conflict);
  }
  const FrontCells cells = make_front_cells(model, front, true);
  std::vector<std::size_t> widths(cells[0].size());
  for (const std::vector<std::string>& row : cells) {
    for (std::size_t j = 0; j < row.size(); ++j) widths[j] = std::max(widths[j], row[j].size());
  }
  std::string text;
  for (const std::vector<std::string>& row : cells) {
    for (std::size_t j = 0; j + 1 < row.size(); ++j)
      text += format_string("{:<{}}  ", row[j], widths[j]);
    text += row.back() + '\n';
  }
  return text;
}

std::string format_front_csv(const Model& model, const ParetoFront& front) {
  const FrontCells cells = make_front_cells(model, front, false);
  std::string text;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    for (std::size_t j = 0; j < cells[i].size(); ++j) {
      const CategoricalInput* input = find_categorical(model.inputs, j);
      const bool is_text =
          i == 0 || (input != nullptr && std::holds_alternative<std::string>(input->levels.at(
                                             static_cast<std::size_t>(front.points[i - 1].x[j]))));
      if (is_text) {
        append_csv_text(text, cells[i][j]);
      } else {
        text += cells[i][j];
      }
      text += j + 1 < cells[i].size() ? ',' : '\n';
    }
  }
  return text;
}

std::string format_front_json(const Model& model, const ParetoFront& front) {
  OrderedJson result;
  result["status"] = status_name(front.status);
  result["points"] = OrderedJson::array();
  for (std::size_t i = 0; i < front.points.size(); ++i) {
    OrderedJson& point = result["points"].emplace_back(encode_json_optimum(model, front.points[i]));
    for (std::size_t k = 0; k < front.objective_names.size(); ++k) {
      point["objectives"][front.objective_names[k]] = encode_json_number(front.objectives(i, k));
    }
  }
  result["conflict"] = front.conflict;
  return dump_json(result, 2) + '\n';
}

ExitCode run_pareto(const ParetoRequest& request) {
  require(request.point_count > 0, "--points must be positive, not {}", request.point_count);
  if (!request.output.empty()) require_distinct_files(request.output, {request.model});
  const Model model = load_model(request.model);
  ParetoOptions options{{request.maximize.begin(), request.maximize.end()},
                        {request.minimize.begin(), request.minimize.end()},
                        request.problem.options(model),
                        static_cast<std::size_t>(request.point_count)};
  options.problem.time_limit = request.time_limit;
  std::optional<OutputStream> output;
  if (!request.output.empty()) output.emplace(request.output);
  const ParetoFront front =
      find_pareto_front(model, options, make_terminal_control(request.threads));
  if (output && !front.points.empty()) {
    output->write(request.json ? format_front_json(model, front) : format_front_csv(model, front));
    output->commit();
  } else {
    print_result(request.json ? format_front_json(model, front) : format_front_table(model, front));
  }
  if (std::ranges::any_of(front.points,
                          [](const Optimum& point) { return !point.in_domain.value_or(true); })) {
    print_warning("some points lie outside the data domain, where the model extrapolates");
  }
  if (front.status == OptimizeStatus::infeasible) {
    print_message("no point within the bounds and the domain satisfies the constraints");
    return ExitCode::infeasible;
  }
  if (front.status == OptimizeStatus::time_limit) {
    print_message("the time limit passed before the front was complete");
    return ExitCode::time_limit;
  }
  return ExitCode::success;
}

Command make_pareto_command() {
  const auto request = std::make_shared<ParetoRequest>();
  std::vector<Argument> arguments = request->problem.list_constraint_arguments();
  arguments.insert(
      arguments.begin(),
      {make_model_argument(request->model),
       {"--maximize,--maximise", &request->maximize, "EXPRESSION",
        "An objective, as for optimize. May be repeated"},
       {"--minimize,--minimise", &request->minimize, "EXPRESSION",
        "The same, to be made as small as possible"},
       {"--points", &request->point_count, "N", "The number of points on the front"},
       {"-o,--output", &request->output, "FILE", "Write the points as CSV, with every digit"}});
  arguments.push_back({"--time-limit", &request->time_limit, "SECONDS",
                       "Stop after this long, with the points found so far"});
  arguments.push_back(make_threads_argument(request->threads));
  arguments.push_back(make_json_argument(request->json));
  return {"pareto", "Find the best trade-offs between two or more objectives",
          "difftree pareto model.json --maximize B --minimize C --points 20 -o front.csv",
          std::move(arguments), [request] { return run_pareto(*request); }};
}

const Registration kPareto(make_pareto_command);

}  // namespace
}  // namespace difftree::cli
