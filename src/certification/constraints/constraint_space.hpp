#pragma once

// The points at which constraints must hold: a box, in which indicators select one level.

#include <functional>
#include <span>
#include <vector>

#include "base/random.hpp"
#include "difftree/input_schema.hpp"

namespace difftree::detail {

/// Features of which one is at the upper side of the box, and the others at the lower side.
struct LevelGroup {
  std::vector<std::size_t> features;
  bool allows_none = false;  ///< There is one more level, at which all are at the lower side.
};

struct ConstraintSpace {
  Box box;
  std::vector<LevelGroup> groups;

  /// The point with the largest slope . x.
  Vector find_maximizer(VectorView slope) const;
  /// A random point. Each input lies on a side of the box with probability `side_probability`.
  Vector draw_point(Random& random, double side_probability) const;
  /// The number of combinations of levels.
  double count_combinations() const;
  /// One copy of `parent` for each level of `group`, with its indicators fixed.
  std::vector<Box> split_by_level(const Box& parent, const LevelGroup& group) const;
  /// Visits the box of each combination of levels, until `visit` returns false.
  void for_each_combination(const std::function<bool(const Box&)>& visit) const;
};

/// The levels of `groups` that `box` allows.
ConstraintSpace make_constraint_space(Box box, std::span<const IndicatorGroup> groups);

/// The largest t such that some x and x + t * direction are both in the box.
double compute_chord_length(const Box& box, VectorView direction);

}  // namespace difftree::detail
