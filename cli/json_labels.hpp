#pragma once

#include <algorithm>
#include <variant>

#include "difftree/features.hpp"
#include "json.hpp"

namespace difftree::cli {

inline OrderedJson encode_json_label(const Label& label) {
  return std::visit([](const auto& value) { return OrderedJson(value); }, label);
}

/// The value of input `index`: a label in its own type, an integer or a real number.
inline OrderedJson encode_json_input(const InputSchema& inputs, std::size_t index, double value) {
  if (const CategoricalInput* input = find_categorical(inputs, index)) {
    return encode_json_label(input->levels.at(static_cast<std::size_t>(value)));
  }
  const bool is_integer = std::ranges::binary_search(inputs.integers, index) &&
                          value == std::floor(value) && std::abs(value) < 0x1p53;
  return is_integer ? OrderedJson(static_cast<std::int64_t>(value)) : encode_json_number(value);
}

}  // namespace difftree::cli
