#pragma once

// Conversion between the labels of categorical inputs and their level indices. features.hpp defines
// inputs and features.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "difftree/bounds.hpp"
#include "difftree/features.hpp"
#include "difftree/model.hpp"

namespace difftree {

/// The index of the input `name`, matched as in Bounds, if that input is categorical.
std::optional<std::size_t> find_categorical_index(const InputSchema& inputs, std::string_view name);

/// The index of the level that `text` spells, if any. An exact match comes first; otherwise "2.0"
/// matches the number 2, and "TRUE" the boolean.
std::optional<std::size_t> try_find_level(const CategoricalInput& input, std::string_view text);

/// The same for the categorical input `index`. Throws InvalidInput, naming the label and the input,
/// if there is no such level.
std::size_t find_level(const InputSchema& inputs, std::size_t index, std::string_view text);

/// The label of a categorical input, and otherwise the shortest number that round-trips.
std::string format_input_value(const InputSchema& inputs, std::size_t index, double value);

/// `bounds` on the inputs of `model`, as bounds on those of expand_categories(model). The bounds of
/// a categorical input are a range of level indices; a side with one value for every input applies
/// only to the numeric ones.
Bounds expand_bounds(const Model& model, const Bounds& bounds);

/// Throws InvalidInput, naming `operation` and the input, if `model` has a categorical input.
void require_numeric_inputs(const Model& model, std::string_view operation);

}  // namespace difftree
