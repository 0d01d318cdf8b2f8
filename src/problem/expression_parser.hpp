#pragma once

// Parses expressions in a model's inputs and outputs. docs/optimising.md gives the grammar.
// Only the model's input schema and output names are read.

#include <string_view>
#include <vector>

#include "difftree/errors.hpp"
#include "difftree/problem.hpp"

namespace difftree::detail {

/// An expression has a name that is neither an input nor an output.
class UnknownColumnError : public InvalidInput {
 public:
  using InvalidInput::InvalidInput;
};

/// An output's index, a column's name or an expression. Error messages start with `argument`.
Expression parse_objective(const Model& model, const Column& objective, std::string_view argument);

/// One constraint, or two for a chain such as "1 <= a <= 2".
std::vector<Constraint> parse_constraint(const Model& model, std::string_view text);

/// Throws InvalidInput with the position, in characters, of the byte `text_offset` in `text`.
[[noreturn]] void throw_expression_error(std::string_view argument, std::string_view text,
                                         std::size_t text_offset, std::string_view reason);

}  // namespace difftree::detail
