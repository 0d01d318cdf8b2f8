#pragma once

#include <span>

#include "base/random.hpp"
#include "training/soft_tree/packed_rows.hpp"

namespace difftree::detail {

/// For each input, approximately how much a split at its mean would reduce the squared error of one
/// leaf on `node_rows`. With many outputs or classes it uses a random subset of them.
Vector score_inputs(const SoftLayout& layout, const PackedRows& rows,
                    std::span<const std::size_t> node_rows, Random& random);

}  // namespace difftree::detail
