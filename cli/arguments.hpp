#pragma once

// Arguments common to several commands.

#include <string>
#include <vector>

#include "command.hpp"
#include "difftree/bounds.hpp"
#include "difftree/model.hpp"
#include "difftree/table.hpp"

namespace difftree::cli {

Argument make_model_argument(std::string& path);
Argument make_json_argument(bool& json);
Argument make_threads_argument(int& threads);

/// Splits repeated, comma-separated options. A name that contains a comma must be double-quoted.
std::vector<std::string> split_names(const std::vector<std::string>& lists);

/// Throws InvalidInput if writing `output` would replace one of the command's own `inputs`.
void require_distinct_files(const std::string& output, const std::vector<std::string>& inputs);

Argument make_table_argument(std::string& path);
/// Sets `mark` to its default, "auto".
Argument make_decimal_argument(std::string& mark);
DecimalMark parse_decimal_mark(const std::string& mark);
Argument make_encoding_argument(std::string& encoding);

Argument make_bound_argument(std::vector<std::string>& bounds);
/// Parses "NAME=LO:HI", "NAME=VALUE", and "LO:HI" for every input.
Bounds parse_bounds(const std::vector<std::string>& bounds);
/// The same, with "NAME=LABEL" for a categorical input of `model`.
Bounds parse_bounds(const std::vector<std::string>& bounds, const Model& model);

/// Sets `domain` to its default, "auto".
Argument make_domain_argument(std::string& domain);

}  // namespace difftree::cli
