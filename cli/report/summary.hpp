#pragma once

#include <string>

#include "difftree/model.hpp"
#include "difftree/table.hpp"

namespace difftree::cli {

/// Returns a phrase such as "a ReLU network with 32 binaries".
std::string describe_model(const Model& model);

/// Returns a phrase such as "integer: 1 to 3" for input `index`.
std::string describe_input(const InputSchema& inputs, std::size_t index);

/// The held-out error of each output, for a regressor that has one.
std::string format_error_table(const Model& model);

/// The output of `fit`: the model, the candidates, and the held-out error of each output.
std::string format_fit_summary_text(const Model& model, const Table& table);
std::string format_fit_summary_json(const Model& model, const Table& table);

}  // namespace difftree::cli
