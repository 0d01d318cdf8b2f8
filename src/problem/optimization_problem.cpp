#include <algorithm>
#include <utility>

#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/labels.hpp"
#include "difftree/problem.hpp"
#include "models/search_space.hpp"
#include "problem/expression_parser.hpp"

namespace difftree {
namespace {

void add_integer_inputs(std::span<const Column> columns, InputSchema& inputs) {
  for (const Column& column : columns) {
    const std::size_t j = detail::resolve_column(inputs.names, column, "integer");
    const auto position = std::ranges::lower_bound(inputs.integers, j);
    const bool is_listed = position != inputs.integers.end() && *position == j;
    if (!is_listed && find_categorical(inputs, j) == nullptr) inputs.integers.insert(position, j);
  }
}

void apply_level_selection(const InputSchema& inputs, const LevelSelection& selection,
                           std::vector<DecisionVariable>& variables) {
  const std::size_t j = detail::resolve_column(inputs.names, selection.input, "bounds");
  detail::require(!selection.labels.empty(), "bounds for input {} list no level",
                  quote_string(inputs.names[j]));
  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  std::vector<bool> is_selected(offsets[j + 1] - offsets[j]);
  for (const std::string& label : selection.labels)
    is_selected[find_level(inputs, j, label)] = true;
  for (std::size_t level = 0; level < is_selected.size(); ++level) {
    if (!is_selected[level]) variables[offsets[j] + level] = {VariableType::integer, 0.0, 0.0};
  }
}

}  // namespace

OptimizationProblem parse_problem(const Model& model, const OptimizeOptions& options) {
  return parse_problem(model.inputs, model.outputs.names, options);
}

OptimizationProblem parse_problem(const InputSchema& inputs,
                                  std::span<const std::string> output_names,
                                  const OptimizeOptions& options) {
  detail::require(!options.maximize || !options.minimize, "give maximize or minimize, not both");
  detail::require(options.constraints.size() <= limits::kConstraints,
                  "there are {} constraints; the limit is {}", options.constraints.size(),
                  limits::kConstraints);
  Model model{.inputs = inputs, .outputs = {.names = {output_names.begin(), output_names.end()}}};
  model.inputs.scaling.mean.resize(model.input_count(), 0.0);
  model.inputs.scaling.scale.resize(model.input_count(), 1.0);
  add_integer_inputs(options.integer, model.inputs);
  OptimizationProblem problem{.confidence = options.confidence};
  if (options.maximize) {
    problem.sense = ObjectiveSense::maximize;
    problem.objective = detail::parse_objective(model, *options.maximize, "maximize");
  } else if (options.minimize) {
    problem.objective = detail::parse_objective(model, *options.minimize, "minimize");
  }
  for (const std::string& text : options.constraints) {
    for (Constraint& constraint : detail::parse_constraint(model, text)) {
      problem.constraints.push_back(std::move(constraint));
    }
  }
  const Bounds bounds = expand_bounds(model, options.bounds);
  model.inputs = expand_categories(model.inputs);
  detail::SearchSpace space = detail::resolve_space(model, bounds, options.domain);
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    problem.variables.push_back({VariableType::continuous, space.box.lo[j], space.box.hi[j]});
  }
  for (const std::size_t j : model.inputs.integers)
    problem.variables[j].type = VariableType::integer;
  for (const LevelSelection& selection : options.levels) {
    apply_level_selection(inputs, selection, problem.variables);
  }
  problem.indicator_groups = model.inputs.indicator_groups;
  problem.domain = {std::move(space.cuts), std::move(space.regions)};
  return problem;
}

}  // namespace difftree
