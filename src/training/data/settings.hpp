#pragma once

// Conversion between a fitter's options struct and FitReport::settings.

#include <type_traits>

#include "base/names.hpp"
#include "difftree/model.hpp"
#include "training/data/option_fields.hpp"

namespace difftree::detail {

template <class Value>
Setting encode_setting(const Value& value, std::string_view name, const Model& model) {
  if constexpr (std::is_enum_v<Value>) {
    return std::string(get_enum_name(value));
  } else if constexpr (std::is_integral_v<Value> && !Is<Value, bool>) {
    return static_cast<std::int64_t>(value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? encode_setting(*value, name, model) : Setting();
  } else if constexpr (requires { value.second; }) {
    return Vector{value.first, value.second};
  } else if constexpr (requires { value.index(); }) {
    return std::visit([&](const auto& held) { return encode_setting(held, name, model); }, value);
  } else if constexpr (Is<Value, std::vector<Column>>) {
    std::vector<std::int64_t> indices;
    indices.reserve(value.size());
    for (const Column& output : value) {
      indices.push_back(
          static_cast<std::int64_t>(resolve_column(model.outputs.names, output, name)));
    }
    return indices.empty() ? Setting() : Setting(indices);
  } else if constexpr (Is<Value, std::vector<std::string>>) {
    // The model file does not record the element type of an empty list.
    return value.empty() ? Setting(std::vector<std::int64_t>()) : Setting(value);
  } else {
    return value;
  }
}

/// Adds every field of `options` to the model's settings. Outputs are recorded by index.
template <class Options>
void record_options(const Options& options, Model& model) {
  visit_fields(options, [&](const char* name, const auto& value) {
    model.report.settings[name] = encode_setting(value, name, model);
  });
}

/// Leaves `value` unchanged unless `setting` has a compatible type. An integer is also a valid real
/// number or flag, because Python records parameters as the user typed them.
template <class Value>
void decode_setting(const Setting& setting, std::string_view name, Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    if (const auto* text = std::get_if<std::string>(&setting))
      value = parse_enum<Value>(name, *text);
  } else if constexpr (requires { value.has_value(); }) {
    if (!std::holds_alternative<std::monostate>(setting))
      decode_setting(setting, name, value.emplace());
  } else if constexpr (Is<Value, std::vector<Column>>) {
    if (const auto* indices = std::get_if<std::vector<std::int64_t>>(&setting)) {
      value.assign(indices->begin(), indices->end());
    } else if (const auto* names = std::get_if<std::vector<std::string>>(&setting)) {
      value.assign(names->begin(), names->end());
    }
  } else if (const auto* integer = std::get_if<std::int64_t>(&setting)) {
    value = static_cast<Value>(*integer);
  } else if constexpr (Is<Value, bool> || Is<Value, double>) {
    if (const auto* exact = std::get_if<Value>(&setting)) value = *exact;
  }
}

/// The options that `model` was fitted with, and defaults for those that it does not record.
template <class Options>
Options read_options(const Model& model) {
  Options options;
  visit_fields(options, [&](const char* name, auto& value) {
    const auto entry = model.report.settings.find(name);
    if (entry != model.report.settings.end()) decode_setting(entry->second, name, value);
  });
  return options;
}

}  // namespace difftree::detail
