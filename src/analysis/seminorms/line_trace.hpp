#pragma once

#include <vector>

#include "difftree/model_parts.hpp"

namespace difftree::detail {

struct LinePiece {
  std::size_t leaf = 0;
  double lo = 0.0;
  double hi = 0.0;
  std::size_t split = 0;  ///< The split that is crossed at `lo`; undefined for the first piece.
};

/// Lists the leaves that x passes through as x[input] increases from lo to hi, each with a positive
/// length.
void trace_line(const AffineTree& tree, VectorView x, std::size_t input, double lo, double hi,
                std::vector<LinePiece>& pieces);

}  // namespace difftree::detail
