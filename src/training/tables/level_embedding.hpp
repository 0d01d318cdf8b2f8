#pragma once

// A few coordinates for each level of a categorical input with many levels. Levels that act alike
// get similar coordinates, and a unit of the model then needs one weight per coordinate instead of
// one per level.

#include <vector>

#include "base/monitor.hpp"
#include "difftree/dataset.hpp"

namespace difftree::detail {

struct LevelEmbeddings {
  /// For each categorical input: (levels, coordinates), or empty if indicators represent it.
  std::vector<Matrix> coordinates;
  /// (m,), or empty without coordinates. The coordinates are fitted to all rows, so the error on
  /// new rows exceeds that of a later validation by about these factors.
  Vector error_factors;
};

/// `data.y` may hold NaN. The result depends on no seed.
LevelEmbeddings fit_level_embeddings(const InputSchema& inputs, const Dataset& data,
                                     Monitor& monitor);

/// Coordinates that outliers do not affect, for the same inputs: each level's median of the first
/// few outputs.
std::vector<Matrix> compute_level_medians(const InputSchema& inputs, const Dataset& data);

}  // namespace difftree::detail
