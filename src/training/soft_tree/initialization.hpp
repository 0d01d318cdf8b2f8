#pragma once

#include "base/random.hpp"
#include "training/soft_tree/flat_tree.hpp"
#include "training/soft_tree/packed_rows.hpp"

namespace difftree::detail {

/// The initial tree. Each split's normal is close to the input with the best score_inputs on the
/// node's rows, and the split is at their median, so no leaf starts empty if there are enough rows.
FlatTree initialize_tree(const SoftLayout& layout, const PackedRows& rows, double sigma_init,
                         Random& random);

}  // namespace difftree::detail
