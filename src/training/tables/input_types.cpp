#include "training/tables/input_types.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/checks.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/features.hpp"
#include "difftree/limits.hpp"
#include "training/data/integer_columns.hpp"

namespace difftree::detail {
namespace {

void check_categorical_inputs(const InputSchema& inputs) {
  std::size_t min_index = 0;
  for (const CategoricalInput& input : inputs.categoricals) {
    require(input.index >= min_index && input.index < inputs.names.size(),
            "categoricals must list distinct columns of X in ascending order, but has the index {}",
            input.index);
    min_index = input.index + 1;
    const std::string name = quote_string(inputs.names[input.index]);
    require(!input.levels.empty() && input.levels.size() <= limits::kLevels,
            "the categorical input {} has {} levels; it must have between 1 and {}", name,
            input.levels.size(), limits::kLevels);
    std::vector<std::string> labels;
    for (const Label& level : input.levels) {
      const double* number = std::get_if<double>(&level);
      require(number == nullptr || std::isfinite(*number),
              "the categorical input {} has the level {}, which is not finite", name,
              format_label(level));
      labels.push_back(format_label(level));
    }
    if (const auto label = find_repeated_name(labels)) {
      throw_invalid_input("the categorical input {} has two levels spelled {}", name,
                          quote_string(*label));
    }
  }
  require(inputs.feature_count() <= limits::kInputs,
          "X has {} numeric inputs and levels of categorical inputs in total; the limit is {}",
          inputs.feature_count(), limits::kInputs);
}

void check_integer_input(const Dataset& data, const InputSchema& inputs, std::size_t column) {
  require(column < data.X.cols(), "integer has the index {}, but X has {} columns", column,
          data.X.cols());
  const std::string name = quote_string(inputs.names[column]);
  require(find_categorical(inputs, column) == nullptr,
          "the input {} is both integer and categorical", name);
  for (std::size_t i = 0; i < data.X.rows(); ++i) {
    require(data.X(i, column) == std::floor(data.X(i, column)),
            "the integer input {} is {} at row {} (from 0)", name, data.X(i, column), i);
  }
}

}  // namespace

InputSchema resolve_input_types(const Dataset& data) {
  const std::size_t p = data.X.cols();
  InputSchema inputs{
      .names = data.input_names.empty() ? make_numbered_names("x", p) : data.input_names,
      .has_user_names = !data.input_names.empty(),
      .scaling = {Vector(p, 0.0), Vector(p, 1.0)},
      .categoricals = data.categoricals};
  check_categorical_inputs(inputs);
  if (data.integers) {
    const std::set<std::size_t> columns(data.integers->begin(), data.integers->end());
    for (const std::size_t column : columns) check_integer_input(data, inputs, column);
    inputs.integers.assign(columns.begin(), columns.end());
    return inputs;
  }
  for (std::size_t j = 0; j < p; ++j) {
    if (find_categorical(inputs, j) == nullptr && has_consecutive_integers(data, j)) {
      inputs.integers.push_back(j);
    }
  }
  return inputs;
}

}  // namespace difftree::detail
