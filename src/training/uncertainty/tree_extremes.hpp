#pragma once

// The minima and maxima of a tree's outputs over a polytope that gains faces between searches.

#include <functional>

#include "geometry/data_domain/box_coordinates.hpp"
#include "geometry/leaf_cells.hpp"
#include "solvers/lp.hpp"

namespace difftree::detail {

/// Row 2k of the extremes is the minimum of output k, and row 2k + 1 its maximum.
inline double get_extreme_sign(std::size_t row) { return row % 2 == 0 ? -1.0 : 1.0; }

/// It keeps each leaf's optima. As the polytope shrinks they remain upper bounds, so a later search
/// solves an LP only where a new face removed the best one. Keeps references to its arguments.
class TreeExtremeSearch {
 public:
  TreeExtremeSearch(const AffineTree& tree, const BoxCoordinates& coordinates,
                    std::size_t output_count);

  /// (2 * output_count, q): each output's minimum and then its maximum, or `fallback` if no leaf is
  /// feasible. `polytope` is in box coordinates, and may only gain rows between calls.
  Matrix find_extremes(LinearProgram& polytope, const std::function<bool(VectorView)>& contains,
                       VectorView fallback);

 private:
  struct LeafOptimum {
    double value = -kInfinity;  ///< Negated for a minimum; -infinity if the leaf is infeasible.
    Vector point;
    std::size_t row_count = 0;  ///< Of the polytope when it was computed.
  };

  /// Updates the leaf's optima for the extremes in [first, end).
  void solve_leaf(LinearProgram& polytope, std::size_t leaf, std::size_t first, std::size_t end);

  const AffineTree& tree_;
  const BoxCoordinates& coordinates_;
  TreePaths paths_;
  HalfSpaces splits_;
  Matrix box_center_;                             ///< (1, p), in the user's units.
  std::vector<std::vector<LeafOptimum>> optima_;  ///< (2 * output_count, leaves)
  bool is_initialized_ = false;
};

}  // namespace difftree::detail
