#include "importers/columns.hpp"

#include <algorithm>
#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "difftree/features.hpp"

namespace difftree::detail {

void check_step(const ColumnStep& step, std::size_t columns) {
  require(step.constants.size() == 1 || step.constants.size() == columns,
          "a step has {} constants for {} columns", step.constants.size(), columns);
  require_finite("a step's constant", MatrixView::one_row(step.constants));
  require(step.kind != ColumnStep::Kind::divide || std::ranges::count(step.constants, 0.0) == 0,
          "a step divides by zero");
}

void check_increasing_step(const ColumnStep& step, std::size_t columns) {
  check_step(step, columns);
  if (step.kind != ColumnStep::Kind::multiply && step.kind != ColumnStep::Kind::divide) return;
  for (const double factor : step.constants) {
    require(factor > 0, "the inputs of a tree must be scaled by positive factors, not {}", factor);
  }
}

double get_step_constant(const ColumnStep& step, std::size_t column) {
  return step.constants[step.constants.size() == 1 ? 0 : column];
}

double apply_step(const ColumnStep& step, std::size_t column, double value) {
  const double constant = get_step_constant(step, column);
  switch (step.kind) {
    case ColumnStep::Kind::add:
      return value + constant;
    case ColumnStep::Kind::subtract:
      return value - constant;
    case ColumnStep::Kind::multiply:
      return value * constant;
    case ColumnStep::Kind::divide:
      return value / constant;
    case ColumnStep::Kind::at_least:
      return std::max(value, constant);
    case ColumnStep::Kind::at_most:
      return std::min(value, constant);
  }
  throw_invalid_input("a step has an unknown kind");
}

Model apply_column_names(Model model, const ForeignColumns& columns) {
  std::size_t input_count = model.input_count();
  for (const CategoricalInput& categorical : columns.categoricals) {
    require(!categorical.levels.empty() && categorical.levels.size() <= input_count,
            "the categorical input {} has {} levels, which the {} features cannot hold",
            categorical.index, categorical.levels.size(), model.input_count());
    input_count -= categorical.levels.size() - 1;
  }
  for (std::size_t i = 0; i < columns.categoricals.size(); ++i) {
    const std::size_t index = columns.categoricals[i].index;
    require(index < input_count && (i == 0 || index > columns.categoricals[i - 1].index),
            "categoricals must have ascending indices below {}", input_count);
  }
  std::vector<std::string> names = columns.input_names;
  model.inputs.has_user_names = !names.empty();
  for (std::size_t j = 0; j < input_count && !model.inputs.has_user_names; ++j) {
    names.push_back(model.inputs.names[j]);
  }
  require(names.size() == input_count, "there are {} names for {} inputs", names.size(),
          input_count);
  if (columns.categoricals.empty()) {
    model.inputs.names = std::move(names);
  } else {
    model.inputs =
        collapse_categories(std::move(model.inputs), std::move(names), columns.categoricals);
  }
  if (columns.link != OutputLink::identity) model.outputs.link = columns.link;
  model.outputs.vector_target = columns.vector_target && model.output_count() == 1;
  check_model(model);
  return model;
}

}  // namespace difftree::detail
