#pragma once

// Branch and bound over a network with many units and few inputs. It bisects boxes, which a
// NetworkZonotope bounds quickly and which need little memory, until so few units are unstable that
// splitting those is faster.

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "relaxation/network_zonotope.hpp"
#include "relaxation/region.hpp"
#include "solvers/branch_and_bound.hpp"

namespace difftree::detail {

/// A box with at most this many unstable units becomes a region. The count should grow with that of
/// the free inputs, in which the cost of bisection is exponential.
using RegionThreshold = std::function<std::size_t(std::size_t free_input_count)>;

template <class Solution>
struct BoxPolicy {
  /// Bounds a subproblem over the box that `zonotope` encloses, and may update the incumbent and
  /// clip the box. If it is empty, no box is bisected.
  std::function<BoxBound(NetworkZonotope& zonotope, std::size_t subproblem,
                         SearchState<Solution>& state, std::size_t worker)>
      bound_box;
  RegionThreshold compute_region_threshold;
};

/// Either a region or, packed into few bytes, a box with its units' phases.
struct BisectionNode {
  static constexpr std::uint8_t kNoInput = 0xFF;

  double bound = kInfinity;
  std::unique_ptr<RegionNode> region;
  std::unique_ptr<std::uint8_t[]> packed_box;
  std::uint32_t subproblem = 0;
  std::uint16_t packed_size = 0;
  std::uint8_t input = kNoInput;  ///< To bisect. Without one, the box becomes a region.
  bool is_root = false;           ///< The region may become a box.
  /// The unstable units when their count last fell substantially, and the bisections since.
  std::uint16_t reference_count = 0xFFFF;
  std::uint8_t stalled_count = 0;
  bool is_within_round_off = false;  ///< As in BoxBound.

  static BisectionNode from_region(RegionNode node);
  std::size_t estimate_memory_bytes() const;
};

/// Whether bisecting boxes can be faster for this network than splitting its units.
bool is_input_splitting_applicable(const FlatNetwork& network, const Box& box,
                                   const RegionThreshold& compute_region_threshold);

/// One thread's workspace.
class BoxSplitter {
 public:
  using Bounder = std::function<BoxBound(NetworkZonotope& zonotope, std::size_t subproblem)>;

  BoxSplitter(const FlatNetwork& network, const RegionThreshold& compute_region_threshold,
              const Deadline& deadline, Monitor& monitor);

  /// Appends the root as a bounded box, or as a region if it should not be bisected.
  void convert_root(RegionNode root, const Bounder& bound_box,
                    std::vector<BisectionNode>& children);
  /// Appends the node's two halves with their bounds, or the node as a region.
  void split_box(const BisectionNode& node, const Bounder& bound_box,
                 std::vector<BisectionNode>& children);

 private:
  void unpack_box(const BisectionNode& node);
  void pack_box(BisectionNode& node) const;
  BisectionNode bound_current_box(const BisectionNode& parent, const Bounder& bound_box);
  RegionNode make_region(const BisectionNode& node) const;

  const FlatNetwork& network_;
  const RegionThreshold& compute_region_threshold_;
  NetworkZonotope zonotope_;
  Box box_;
  std::vector<UnitPhase> phases_;
};

/// Like run_branch_and_bound, which it equals where input splitting is not applicable.
/// `policy` processes the regions.
template <class Solution>
SearchResult<Solution> run_input_splitting(const FlatNetwork& network,
                                           const BoxPolicy<Solution>& box_policy,
                                           std::vector<RegionNode> roots,
                                           SearchState<Solution> initial_state,
                                           const SearchPolicy<RegionNode, Solution>& policy,
                                           const Deadline& deadline, Monitor& monitor) {
  if (!box_policy.bound_box || roots.empty() ||
      !is_input_splitting_applicable(network, roots.front().region.box,
                                     box_policy.compute_region_threshold)) {
    return run_branch_and_bound(std::move(roots), std::move(initial_state), policy, deadline,
                                monitor);
  }
  WorkspacePool<BoxSplitter> splitters(monitor);
  const auto process_node = [&](BisectionNode node, SearchState<Solution>& state,
                                std::vector<BisectionNode>& children, std::size_t worker) {
    if (node.region && !node.is_root) {
      std::vector<RegionNode> regions;
      policy.process_node(std::move(*node.region), state, regions, worker);
      for (RegionNode& child : regions)
        children.push_back(BisectionNode::from_region(std::move(child)));
      return;
    }
    const auto bound_for_task = [&](NetworkZonotope& zonotope, std::size_t subproblem) {
      return box_policy.bound_box(zonotope, subproblem, state, worker);
    };
    BoxSplitter& splitter = splitters.get_workspace(
        worker, network, box_policy.compute_region_threshold, deadline, monitor);
    if (node.is_root)
      return splitter.convert_root(std::move(*node.region), bound_for_task, children);
    splitter.split_box(node, bound_for_task, children);
  };
  std::vector<BisectionNode> nodes;
  for (RegionNode& root : roots) {
    nodes.push_back(BisectionNode::from_region(std::move(root)));
    nodes.back().is_root = true;
  }
  const SearchPolicy<BisectionNode, Solution> combined_policy{
      .process_node = process_node,
      .compute_pruning_threshold = policy.compute_pruning_threshold,
      .nodes_per_task = policy.nodes_per_task,
      .max_memory_bytes = 2 * policy.max_memory_bytes,
      .stage = policy.stage};
  return run_branch_and_bound(std::move(nodes), std::move(initial_state), combined_policy, deadline,
                              monitor);
}

}  // namespace difftree::detail
