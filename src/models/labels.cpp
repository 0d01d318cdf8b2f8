#include "difftree/labels.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/names.hpp"
#include "base/text.hpp"

namespace difftree {
namespace {

std::optional<double> parse_label_number(std::string_view text) {
  double number = 0.0;
  const char* end = text.data() + text.size();
  const auto [position, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && position == end ? std::optional(number) : std::nullopt;
}

bool is_equivalent_spelling(const Label& level, std::string_view text) {
  const std::optional<double> number = parse_label_number(text);
  // Beyond this, distinct integers convert to the same double.
  constexpr double kMaxExactInteger = 0x1p53;
  return std::visit(Overloaded{[&](bool value) {
                                 return detail::to_lower_case(text) == format_label(value) ||
                                        number == (value ? 1.0 : 0.0);
                               },
                               [&](std::int64_t value) {
                                 return number == static_cast<double>(value) &&
                                        std::abs(*number) < kMaxExactInteger;
                               },
                               [&](double value) { return number == value; },
                               [](const std::string&) { return false; }},
                    level);
}

}  // namespace

std::optional<std::size_t> find_categorical_index(const InputSchema& inputs,
                                                  std::string_view name) {
  const std::optional<std::size_t> index = detail::find_name(inputs.names, name);
  return index && find_categorical(inputs, *index) != nullptr ? index : std::nullopt;
}

std::optional<std::size_t> try_find_level(const CategoricalInput& input, std::string_view text) {
  auto found = std::ranges::find(input.levels, text, format_label);
  if (found == input.levels.end()) {
    found = std::ranges::find_if(
        input.levels, [&](const Label& level) { return is_equivalent_spelling(level, text); });
  }
  if (found == input.levels.end()) return std::nullopt;
  return static_cast<std::size_t>(found - input.levels.begin());
}

std::size_t find_level(const InputSchema& inputs, std::size_t index, std::string_view text) {
  const CategoricalInput* input = find_categorical(inputs, index);
  detail::require(input != nullptr, "the input {} is not categorical, so it has no level {}",
                  quote_string(inputs.names.at(index)), quote_string(text));
  if (const auto level = try_find_level(*input, text)) return *level;
  std::vector<std::string> labels;
  for (const Label& level : input->levels) labels.push_back(format_label(level));
  detail::throw_invalid_input("the input {} has no level {}; its levels are {}",
                              quote_string(inputs.names[index]), quote_string(text),
                              quote_list(labels));
}

std::string format_input_value(const InputSchema& inputs, std::size_t index, double value) {
  const CategoricalInput* input = find_categorical(inputs, index);
  return format_label(input != nullptr ? input->levels.at(static_cast<std::size_t>(value))
                                       : Label(value));
}

Bounds expand_bounds(const Model& model, const Bounds& bounds) {
  const InputSchema& inputs = model.inputs;
  if (inputs.categoricals.empty()) return bounds;
  const std::size_t p = model.input_count();
  for (const Vector* side : {&bounds.lo, &bounds.hi}) {
    detail::require(side->size() <= 1 || side->size() == p,
                    "bounds: a side has {} values, but the model has {} inputs", side->size(), p);
  }
  std::vector<std::optional<std::pair<double, double>>> ranges(p);
  for (std::size_t j = 0; j < p; ++j) {
    const CategoricalInput* input = find_categorical(inputs, j);
    const auto get_side = [&](const Vector& side, double default_value) {
      if (side.size() == p) return side[j];
      return side.empty() || input != nullptr ? default_value : side.front();
    };
    if (input != nullptr) {
      ranges[j] = {get_side(bounds.lo, 0), get_side(bounds.hi, input->levels.size() - 1.0)};
    } else if (inputs.box) {
      if (bounds.lo.empty() && bounds.hi.empty()) continue;
      ranges[j] = {get_side(bounds.lo, inputs.box->lo[j]), get_side(bounds.hi, inputs.box->hi[j])};
    } else if (!bounds.lo.empty() && !bounds.hi.empty()) {
      ranges[j] = {get_side(bounds.lo, 0), get_side(bounds.hi, 0)};
    }
  }
  for (const ColumnBound& bound : bounds.columns) {
    ranges[detail::resolve_column(inputs.names, bound.input, "bounds")] = {bound.lo, bound.hi};
  }

  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  Bounds expanded;
  for (std::size_t j = 0; j < p; ++j) {
    if (!ranges[j]) continue;
    const auto [lo, hi] = *ranges[j];
    const auto first = static_cast<std::int64_t>(offsets[j]);
    if (find_categorical(inputs, j) == nullptr) {
      expanded.columns.push_back({first, lo, hi});
      continue;
    }
    const auto level_count = static_cast<std::int64_t>(offsets[j + 1] - offsets[j]);
    const double first_level = std::max(std::ceil(lo), 0.0);
    const double last_level = std::min(std::floor(hi), level_count - 1.0);
    detail::require(first_level <= last_level,
                    "bounds for the categorical input {}, ({}, {}), contain none of its level "
                    "indices, 0 to {}",
                    quote_string(inputs.names[j]), lo, hi, level_count - 1);
    for (std::int64_t level = 0; level < level_count; ++level) {
      const bool is_allowed = first_level <= level && level <= last_level;
      const bool is_fixed = is_allowed && first_level == last_level;
      expanded.columns.push_back({first + level, is_fixed ? 1.0 : 0.0, is_allowed ? 1.0 : 0.0});
    }
  }
  return expanded;
}

void require_numeric_inputs(const Model& model, std::string_view operation) {
  if (model.inputs.categoricals.empty()) return;
  detail::throw_invalid_input(
      "{} requires numeric inputs, but the input {} is categorical", operation,
      quote_string(model.inputs.names[model.inputs.categoricals.front().index]));
}

}  // namespace difftree
