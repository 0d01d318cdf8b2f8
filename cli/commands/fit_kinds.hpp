#pragma once

// The kinds of model that `difftree fit --model` fits, and the options that each accepts.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "command.hpp"
#include "difftree/control.hpp"
#include "difftree/model.hpp"
#include "difftree/table.hpp"

namespace difftree::cli {

struct ModelArguments {
  std::string kind = "auto";
  std::optional<std::int64_t> binaries;
  std::optional<std::int64_t> depth;
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> trees;
  std::optional<std::int64_t> smoothness;
  std::optional<double> time_limit;
  std::string leaves;
  std::string penalty;
  bool continuous = false;
  bool tied = false;
  std::vector<std::string> constraints;
  std::vector<std::string> keep_lines;
  std::optional<std::int64_t> seed;
};

std::vector<Argument> make_model_arguments(ModelArguments& values);

/// Throws InvalidInput if an option was given that this kind of model would ignore.
void check_model_arguments(const ModelArguments& values);

/// Removes the table's gradients, with a note, if this kind of model has no slopes to match them.
void drop_unusable_gradients(Table& table, const ModelArguments& values);

Model fit_model(const Table& table, const ModelArguments& values, const Control& control);

}  // namespace difftree::cli
