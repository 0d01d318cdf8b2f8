#pragma once

#include "difftree/table.hpp"

namespace difftree::detail {

/// As read_table, where `options.inputs` are a model's `inputs`. A numeric input accepts booleans,
/// and an input with text levels keeps the spelling of every cell.
Table read_model_table(const std::filesystem::path& path, const TableOptions& options,
                       const InputSchema& inputs);

}  // namespace difftree::detail
