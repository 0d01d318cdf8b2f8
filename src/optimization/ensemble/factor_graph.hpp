#pragma once

// A tree ensemble within one node of the search, as a graphical model. Each axis of the grid is a
// variable whose values are bins, and each tree that the node leaves undecided is a factor.
//
// A factor has one message for each segment of each of its axes, and no leaf's value exceeds the
// sum of the messages of any cell in that leaf. The messages therefore bound the ensemble by a sum
// of functions of one axis each, which is easy to maximise.

#include <cstdint>
#include <span>
#include <vector>

#include "base/vectors.hpp"
#include "geometry/ensemble_grid.hpp"

namespace difftree::detail {

/// The value of a leaf or bin that holds no better feasible point.
inline constexpr double kEliminated = -kInfinity;

/// sign * (an output's score): a function that the search needs to bound from above.
struct SignedOutput {
  std::size_t output = 0;
  double sign = 1.0;
};

/// What all the graphs of one search share.
struct EnsembleStructure {
  const TreeEnsemble& ensemble;
  EnsembleGrid grid;
  std::vector<SignedOutput> sides;
  /// Sets of levels, each with one entry for every level of its input.
  std::vector<std::uint8_t> level_masks;
};

struct IndexRange {
  std::uint32_t first = 0;
  std::uint32_t last = 0;  ///< One past the end.

  std::uint32_t size() const { return last - first; }
};

struct FactorGraph {
  struct Factor {
    std::uint32_t side = 0;
    std::uint32_t tree = 0;
    IndexRange scopes;
    IndexRange leaves;
    std::size_t first_extent = 0;
  };
  /// One axis of a factor. A segment is a run of bins that the factor's leaves do not tell apart;
  /// on a categorical axis it is one bin.
  struct Scope {
    std::uint32_t axis = 0;
    IndexRange segments;
  };

  std::vector<IndexRange> axis_bins;  ///< Into `bins`.
  std::vector<IndexRange> bins;       ///< Each is a run of its grid axis's bins.
  std::vector<std::uint8_t> is_bin_eliminated;

  // The decided trees, and those that depend on one axis, are summed exactly for each side.
  Vector constants;     ///< (sides,)
  Matrix unary_values;  ///< (sides, bins)
  Matrix slopes;        ///< (sides, axes): of the decided linear leaves.

  std::vector<Factor> factors;  ///< In the order of their sides.
  std::vector<Scope> scopes;
  std::vector<std::uint32_t> segment_ends;  ///< One past each segment's last index in `bins`.
  Vector messages;                          ///< Of each segment.
  Vector leaf_values;                       ///< For a linear leaf, its maximum.
  std::vector<std::uint32_t> leaf_indices;  ///< In the tree.
  /// For each factor, (scopes, leaves): the segments of the scope that the leaf covers, counted
  /// from its first. On a categorical axis, `first` is an offset into `level_masks` instead.
  std::vector<IndexRange> extents;

  /// The extents of a factor's leaves on the scope with this index in `scopes`.
  const IndexRange* get_extents(const Factor& factor, std::size_t scope) const {
    return &extents[factor.first_extent + (scope - factor.scopes.first) * factor.leaves.size()];
  }
  std::size_t estimate_memory_bytes() const;
};

/// The range of a numeric bin within `box`; it is empty if lo > hi.
struct BinInterval {
  double lo;
  double hi;
};

inline BinInterval get_bin_interval(const GridAxis& axis, IndexRange bin, const Box& box) {
  return {std::max(axis.lo[bin.first], box.lo[axis.feature]),
          std::min(axis.hi[bin.last - 1], box.hi[axis.feature])};
}

/// The graph of the whole grid, to be restricted before use. Fills `structure.level_masks`.
FactorGraph build_factor_graph(EnsembleStructure& structure);

/// Builds the graph of a smaller box. It owns the workspace of one thread.
class GraphRestrictor {
 public:
  explicit GraphRestrictor(const EnsembleStructure& structure) : structure_(structure) {}

  /// Leaves out the eliminated bins and leaves and those outside `box`, sums the trees that this
  /// decides, and merges the bins that nothing tells apart. False if no cell remains.
  bool restrict_graph(const FactorGraph& parent, const Box& box, FactorGraph& child);

 private:
  bool select_bins(const FactorGraph& parent, const Box& box, FactorGraph& child);
  bool select_leaves(const FactorGraph& parent, const FactorGraph::Factor& factor);
  double append_numeric_scope(const FactorGraph& parent, const FactorGraph::Factor& factor,
                              std::size_t scope_index, FactorGraph& child);
  double append_categorical_scope(const FactorGraph& parent, const FactorGraph::Factor& factor,
                                  std::size_t scope_index, FactorGraph& child);
  void append_factor(const FactorGraph& parent, const FactorGraph::Factor& factor,
                     FactorGraph& child);
  void fold_last_scope(const FactorGraph& parent, const FactorGraph::Factor& factor,
                       FactorGraph& child);
  void merge_bins(FactorGraph& child);
  void bound_linear_leaves(const Box& box, FactorGraph& child) const;

  const EnsembleStructure& structure_;
  std::vector<std::uint32_t> bin_ranks_;     // The number of kept bins before each of the parent.
  std::vector<std::uint32_t> kept_leaves_;   // Of one factor, counted from its first.
  std::vector<std::uint32_t> new_segments_;  // At each boundary of a scope.
  std::vector<std::uint8_t> is_boundary_;    // Before each of the child's bins.
  std::vector<std::uint32_t> kept_ends_;     // Of a scope's new segments.
  Vector kept_messages_;
  Vector segment_values_;
};

}  // namespace difftree::detail
