#include "certification/constraints/constraint_space.hpp"

#include <algorithm>
#include <utility>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

std::size_t count_group_levels(const LevelGroup& group) {
  return group.features.size() + (group.allows_none ? 1 : 0);
}

void set_group_level(const Box& box, const LevelGroup& group, std::size_t level, Vector& x) {
  for (std::size_t i = 0; i < group.features.size(); ++i) {
    x[group.features[i]] = (i == level ? box.hi : box.lo)[group.features[i]];
  }
}

}  // namespace

Vector ConstraintSpace::find_maximizer(VectorView slope) const {
  Vector x(slope.size());
  for (std::size_t j = 0; j < x.size(); ++j) x[j] = slope[j] > 0 ? box.hi[j] : box.lo[j];
  for (const LevelGroup& group : groups) {
    Vector gains(count_group_levels(group));
    for (std::size_t i = 0; i < group.features.size(); ++i) {
      const std::size_t j = group.features[i];
      gains[i] = slope[j] * (box.hi[j] - box.lo[j]);
    }
    set_group_level(box, group, std::ranges::max_element(gains) - gains.begin(), x);
  }
  return x;
}

Vector ConstraintSpace::draw_point(Random& random, double side_probability) const {
  Vector x(box.lo.size());
  for (std::size_t j = 0; j < x.size(); ++j) {
    const double side = random.draw_uniform();
    x[j] = side >= side_probability ? std::min(random.draw_uniform(box.lo[j], box.hi[j]), box.hi[j])
           : 2 * side < side_probability ? box.lo[j]
                                         : box.hi[j];
  }
  for (const LevelGroup& group : groups) {
    set_group_level(box, group, random.draw_index(count_group_levels(group)), x);
  }
  return x;
}

double ConstraintSpace::count_combinations() const {
  double count = 1.0;
  for (const LevelGroup& group : groups) count *= static_cast<double>(count_group_levels(group));
  return count;
}

std::vector<Box> ConstraintSpace::split_by_level(const Box& parent, const LevelGroup& group) const {
  std::vector<Box> boxes(count_group_levels(group), parent);
  for (std::size_t level = 0; level < boxes.size(); ++level) {
    set_group_level(box, group, level, boxes[level].lo);
    set_group_level(box, group, level, boxes[level].hi);
  }
  return boxes;
}

void ConstraintSpace::for_each_combination(const std::function<bool(const Box&)>& visit) const {
  const auto descend = [&](const auto& self, const Box& parent, std::size_t index) -> bool {
    if (index == groups.size()) return visit(parent);
    return std::ranges::all_of(split_by_level(parent, groups[index]),
                               [&](const Box& child) { return self(self, child, index + 1); });
  };
  descend(descend, box, 0);
}

ConstraintSpace make_constraint_space(Box box, std::span<const IndicatorGroup> groups) {
  ConstraintSpace space{std::move(box), {}};
  Vector &lo = space.box.lo, &hi = space.box.hi;
  for (const auto [first, count] : groups) {
    LevelGroup group;
    const bool is_fixed = max_abs(VectorView(lo).subspan(first, count)) > 0;
    for (std::size_t j = first; j < first + count; ++j) {
      if (is_fixed) hi[j] = lo[j];
      if (lo[j] < hi[j]) group.features.push_back(j);
    }
    if (group.features.size() == 1) lo[group.features[0]] = hi[group.features[0]];
    if (group.features.size() > 1) space.groups.push_back(std::move(group));
  }
  return space;
}

double compute_chord_length(const Box& box, VectorView direction) {
  double length = kInfinity;
  for (std::size_t j = 0; j < direction.size(); ++j) {
    if (direction[j] == 0) continue;
    length = std::min(length, (box.hi[j] - box.lo[j]) / std::abs(direction[j]));
  }
  return length;
}

}  // namespace difftree::detail
