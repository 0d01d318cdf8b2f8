#include "relaxation/input_splitting.hpp"

#include <algorithm>
#include <cstring>

namespace difftree::detail {
namespace {

// A zonotope's memory is quadratic in the unit count, and its time cubic.
constexpr std::size_t kMaxZonotopeUnits = 2'048;
constexpr std::size_t kMaxBisectedInputs = 16;
constexpr std::size_t kPhasesPerByte = 4;

// Bisection makes progress if it reduces the count of unstable units to this fraction.
constexpr double kProgressFraction = 0.85;

}  // namespace

BisectionNode BisectionNode::from_region(RegionNode node) {
  BisectionNode result{.bound = node.bound};
  result.region = std::make_unique<RegionNode>(std::move(node));
  return result;
}

std::size_t BisectionNode::estimate_memory_bytes() const {
  constexpr std::size_t kBlockHeaderBytes = 16;
  return 2 * sizeof(BisectionNode) +
         (region ? region->estimate_memory_bytes() : packed_size + kBlockHeaderBytes);
}

bool is_input_splitting_applicable(const FlatNetwork& network, const Box& box,
                                   const RegionThreshold& compute_region_threshold) {
  std::size_t free_input_count = 0;
  for (std::size_t j = 0; j < network.inputs; ++j)
    free_input_count += box.lo[j] < box.hi[j] ? 1 : 0;
  return !network.smoothed && network.inputs <= kMaxBisectedInputs &&
         network.unit_count() <= kMaxZonotopeUnits &&
         network.unit_count() > compute_region_threshold(free_input_count);
}

BoxSplitter::BoxSplitter(const FlatNetwork& network,
                         const RegionThreshold& compute_region_threshold, const Deadline& deadline,
                         Monitor& monitor)
    : network_(network),
      compute_region_threshold_(compute_region_threshold),
      zonotope_(network, deadline, monitor),
      box_{Vector(network.inputs), Vector(network.inputs)},
      phases_(network.unit_count()) {}

// The layout is the box's lower corner, its upper corner, and two bits for each phase.
void BoxSplitter::pack_box(BisectionNode& node) const {
  const std::size_t corner_bytes = network_.inputs * sizeof(double);
  const std::size_t size =
      2 * corner_bytes + (phases_.size() + kPhasesPerByte - 1) / kPhasesPerByte;
  node.packed_box = std::make_unique<std::uint8_t[]>(size);
  node.packed_size = static_cast<std::uint16_t>(size);
  std::memcpy(node.packed_box.get(), box_.lo.data(), corner_bytes);
  std::memcpy(node.packed_box.get() + corner_bytes, box_.hi.data(), corner_bytes);
  std::uint8_t* bits = node.packed_box.get() + 2 * corner_bytes;
  for (std::size_t unit = 0; unit < phases_.size(); ++unit) {
    bits[unit / kPhasesPerByte] |= static_cast<std::uint8_t>(static_cast<unsigned>(phases_[unit])
                                                             << 2 * (unit % kPhasesPerByte));
  }
}

void BoxSplitter::unpack_box(const BisectionNode& node) {
  const std::size_t corner_bytes = network_.inputs * sizeof(double);
  std::memcpy(box_.lo.data(), node.packed_box.get(), corner_bytes);
  std::memcpy(box_.hi.data(), node.packed_box.get() + corner_bytes, corner_bytes);
  const std::uint8_t* bits = node.packed_box.get() + 2 * corner_bytes;
  for (std::size_t unit = 0; unit < phases_.size(); ++unit) {
    phases_[unit] =
        static_cast<UnitPhase>(bits[unit / kPhasesPerByte] >> 2 * (unit % kPhasesPerByte) & 3);
  }
}

BisectionNode BoxSplitter::bound_current_box(const BisectionNode& parent,
                                             const Bounder& bound_box) {
  const auto [bound, input, is_within_round_off] =
      zonotope_.enclose_box(box_, phases_) ? bound_box(zonotope_, parent.subproblem) : BoxBound{};
  if (input) box_ = zonotope_.get_box();
  BisectionNode node{.bound = std::min(parent.bound, bound),
                     .subproblem = parent.subproblem,
                     .reference_count = parent.reference_count,
                     .is_within_round_off = is_within_round_off};
  pack_box(node);
  if (!input || !is_range_divisible(box_, *input)) return node;
  // Bisection cannot remove round-off. A single bound may be that close to the incumbent by chance.
  if (is_within_round_off && parent.is_within_round_off) return node;
  const std::size_t input_count = zonotope_.get_free_inputs().size();
  const auto unstable_count =
      static_cast<std::uint16_t>(std::ranges::count(phases_, UnitPhase::unstable));
  if (unstable_count <= compute_region_threshold_(input_count)) return node;
  // No bisection separates units whose kinks coincide, so it must make progress to continue.
  if (unstable_count <= kProgressFraction * parent.reference_count ||
      unstable_count > compute_max_split_unit_count(input_count)) {
    node.reference_count = unstable_count;
  } else {
    node.stalled_count = static_cast<std::uint8_t>(parent.stalled_count + 1);
  }
  if (node.stalled_count <= 2 * input_count) node.input = static_cast<std::uint8_t>(*input);
  return node;
}

RegionNode BoxSplitter::make_region(const BisectionNode& node) const {
  Region region(box_, phases_.size());
  for (std::size_t unit = 0; unit < phases_.size(); ++unit) {
    if (phases_[unit] == UnitPhase::active) region.preactivations.lo[unit] = 0.0;
    if (phases_[unit] == UnitPhase::inactive) region.preactivations.hi[unit] = 0.0;
  }
  return {std::move(region), node.subproblem, node.bound};
}

void BoxSplitter::convert_root(RegionNode root, const Bounder& bound_box,
                               std::vector<BisectionNode>& children) {
  box_ = root.region.box;
  std::ranges::fill(phases_, UnitPhase::unstable);
  if (root.region.splits.empty()) {
    BisectionNode node = bound_current_box(
        {.bound = root.bound, .subproblem = static_cast<std::uint32_t>(root.subproblem)},
        bound_box);
    if (node.input != BisectionNode::kNoInput) return children.push_back(std::move(node));
  }
  children.push_back(BisectionNode::from_region(std::move(root)));
}

void BoxSplitter::split_box(const BisectionNode& node, const Bounder& bound_box,
                            std::vector<BisectionNode>& children) {
  if (node.input == BisectionNode::kNoInput) {
    unpack_box(node);
    return children.push_back(BisectionNode::from_region(make_region(node)));
  }
  for (Vector* side : {&box_.lo, &box_.hi}) {
    unpack_box(node);
    (*side)[node.input] = box_.lo[node.input] + (box_.hi[node.input] - box_.lo[node.input]) / 2;
    children.push_back(bound_current_box(node, bound_box));
  }
}

}  // namespace difftree::detail
