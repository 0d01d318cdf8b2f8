#pragma once

#include <optional>
#include <vector>

#include "difftree/bounds.hpp"
#include "relaxation/flat_network.hpp"

namespace difftree::detail {

/// A branching decision: a unit's preactivation is above, or below, a threshold.
struct UnitSplit {
  std::size_t unit = 0;
  double threshold = 0.0;
  bool above = false;
};

/// A subset of a network's input space: the points of `box` that satisfy `splits`.
struct Region {
  Region(Box input_box, std::size_t units);

  Box box;
  std::vector<UnitSplit> splits;  ///< The newest is last.
  Box preactivations;             ///< Ranges that hold for every point of the region.
};

/// A node of a branch and bound over a network's inputs.
struct RegionNode {
  Region region;
  std::size_t subproblem = 0;  ///< Which of the search's objectives applies; children inherit it.
  double bound = kInfinity;

  std::size_t estimate_memory_bytes() const;
};

/// The number of units, among the first `units`, that are not affine in the region.
std::size_t count_unstable_units(const FlatNetwork& network, const Region& region,
                                 std::size_t units);

/// With more unstable units than this beyond the first layer, a search does not split units.
std::size_t compute_max_split_unit_count(std::size_t input_count);
/// Whether the range of `input` is far wider than its round-off.
bool is_range_divisible(const Box& box, std::size_t input);

/// While the deeper layers have many more unstable units than there are inputs, bisecting the box
/// tightens their ranges faster than splitting units does. Returns the input to bisect in that
/// case.
std::optional<std::size_t> select_input_to_bisect(const FlatNetwork& network, const Region& region);

/// Appends the two children of a split on a unit. The side given by `split` is last.
void split_on_unit(RegionNode node, UnitSplit split, std::vector<RegionNode>& children);
/// Appends the two children that halve the range of `input`.
void bisect_input(RegionNode node, std::size_t input, std::vector<RegionNode>& children);

}  // namespace difftree::detail
