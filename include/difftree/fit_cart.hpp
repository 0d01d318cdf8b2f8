#pragma once

#include <cstdint>
#include <optional>

#include "difftree/control.hpp"
#include "difftree/dataset.hpp"
#include "difftree/model.hpp"

namespace difftree {

struct CartOptions {
  /// The maximum depth of a leaf. If absent, up to limits::kCrispDepth.
  std::optional<int> depth = 2;
  /// The fewest rows in a leaf, whatever their weights; rows of weight 0 do not count.
  std::int64_t min_samples_leaf = 5;
};

/// An axis-aligned tree with constant leaves, grown greedily on all rows. Each split most reduces
/// the weighted squared error, summed over the outputs in their own units, and lies midway between
/// two neighbouring values. Ties go to the first input and the lowest threshold, so nothing is
/// random. `held_out` comes from separate trees grown on four fifths of the rows.
Model fit_cart(const Dataset& data, const CartOptions& options = {}, const Control& control = {});

}  // namespace difftree
