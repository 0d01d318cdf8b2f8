#include "relaxation/region.hpp"

#include <algorithm>
#include <utility>

namespace difftree::detail {
namespace {

void apply_split(Region& region, const UnitSplit& split) {
  std::erase_if(region.splits, [&](const UnitSplit& older) {
    return older.unit == split.unit && older.above == split.above;
  });
  region.splits.push_back(split);
  (split.above ? region.preactivations.lo : region.preactivations.hi)[split.unit] = split.threshold;
}

}  // namespace

Region::Region(Box input_box, std::size_t units)
    : box(std::move(input_box)),
      preactivations{Vector(units, -kInfinity), Vector(units, kInfinity)} {}

std::size_t RegionNode::estimate_memory_bytes() const {
  constexpr std::size_t kAllocatorOverhead = 128;
  const std::size_t value_count = 2 * (region.box.lo.size() + region.preactivations.lo.size());
  return 2 * sizeof(RegionNode) + kAllocatorOverhead + value_count * sizeof(double) +
         region.splits.capacity() * sizeof(UnitSplit);
}

std::size_t count_unstable_units(const FlatNetwork& network, const Region& region,
                                 std::size_t units) {
  std::size_t count = 0;
  for (std::size_t unit = 0; unit < units; ++unit) {
    count +=
        network.is_unstable(unit, region.preactivations.lo[unit], region.preactivations.hi[unit])
            ? 1
            : 0;
  }
  return count;
}

std::size_t compute_max_split_unit_count(std::size_t input_count) { return 20 + 12 * input_count; }

bool is_range_divisible(const Box& box, std::size_t input) {
  return box.hi[input] - box.lo[input] > 1e3 * kEpsilon * std::abs(box.hi[input]);
}

std::optional<std::size_t> select_input_to_bisect(const FlatNetwork& network,
                                                  const Region& region) {
  if (network.layer_count() < 2) return std::nullopt;
  const std::size_t deep_unstable_count =
      count_unstable_units(network, region, network.unit_count()) -
      count_unstable_units(network, region, network.layer_starts[1]);
  if (deep_unstable_count <= compute_max_split_unit_count(network.inputs)) return std::nullopt;
  std::optional<std::size_t> best_input;
  double max_contribution = 0.0;
  for (std::size_t j = 0; j < network.inputs; ++j) {
    const double width = region.box.hi[j] - region.box.lo[j];
    if (!is_range_divisible(region.box, j)) continue;
    double contribution = 0.0;  // To the range widths of the first layer's unstable units.
    for (std::size_t unit = 0; unit < network.layer_starts[1]; ++unit) {
      const AffineFormView& preactivation = network.preactivations[unit];
      const double lo = region.preactivations.lo[unit], hi = region.preactivations.hi[unit];
      if (j < preactivation.first || !network.is_unstable(unit, lo, hi)) continue;
      contribution += std::abs(preactivation.weights[j - preactivation.first]) * width;
    }
    if (contribution <= max_contribution) continue;
    max_contribution = contribution;
    best_input = j;
  }
  return best_input;
}

void split_on_unit(RegionNode node, UnitSplit split, std::vector<RegionNode>& children) {
  children.push_back(node);
  apply_split(children.back().region, {split.unit, split.threshold, !split.above});
  apply_split(node.region, split);
  children.push_back(std::move(node));
}

void bisect_input(RegionNode node, std::size_t input, std::vector<RegionNode>& children) {
  Box& box = node.region.box;
  const double middle = box.lo[input] + (box.hi[input] - box.lo[input]) / 2;
  children.push_back(node);
  children.back().region.box.hi[input] = middle;
  box.lo[input] = middle;
  children.push_back(std::move(node));
}

}  // namespace difftree::detail
