// Total-variation smoothing by minimum cuts. The solution is the values minus the net outflow of a
// flow that stays within each edge's weight and minimises their sum of squares. For a set of nodes,
// a maximum flow from those above its mean to those below either equalises its values, or saturates
// the edges of a cut with the final values higher on one side. Each side is then a smaller problem
// of this kind.

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "analysis/graph_smoothing/solvers.hpp"
#include "base/parallel.hpp"

namespace difftree::detail {
namespace {

using Index = std::uint32_t;
using Nodes = std::span<Index>;

// A value within this distance of the mean counts as equal to it; values are scaled to about 1.
constexpr double kMeanTolerance = 1e-14;
constexpr Index kUnreached = std::numeric_limits<Index>::max();
// A set with fewer nodes is finished by the thread that first splits it.
constexpr std::size_t kMinParallelNodeCount = 4'096;

class TotalVariationMaxFlowSolver {
 public:
  TotalVariationMaxFlowSolver(const GraphEdges& edges, VectorSpan values, Monitor& monitor)
      : values_(values), monitor_(monitor), nodes_(values.size()), arcs_(2 * edges.size()) {
    for (const GraphEdge& edge : edges) {
      ++nodes_[edge.a].end;
      ++nodes_[edge.b].end;
    }
    Index first = 0;
    for (Node& node : nodes_) {
      node.first = first;
      first += std::exchange(node.end, first);
    }
    for (const GraphEdge& edge : edges) {
      const Index forward = nodes_[edge.a].end++, backward = nodes_[edge.b].end++;
      arcs_[forward] = {edge.b, backward, edge.weight};
      arcs_[backward] = {edge.a, forward, edge.weight};
    }
  }

  void solve_all_sets() {
    std::vector<Index> order(nodes_.size());
    std::iota(order.begin(), order.end(), 0U);
    std::vector<Workspace> workspaces(static_cast<std::size_t>(monitor_.threads()));
    std::vector<Nodes> sets{order};
    while (!sets.empty()) {
      parallel_for(sets.size(), monitor_, [&](std::size_t i, std::size_t worker) {
        solve_set(sets[i], workspaces[worker]);
      });
      sets.clear();
      for (Workspace& workspace : workspaces) {
        sets.insert(sets.end(), workspace.large_sets.begin(), workspace.large_sets.end());
        workspace.large_sets.clear();
      }
    }
  }

 private:
  struct Arc {
    Index to;
    Index reverse;
    double residual_capacity;  // In the direction of `to`.
  };
  struct Node {
    Index first = 0;  // Its arcs that have not been cut are [first, end).
    Index end = 0;
    Index label = 0;  // At most its distance, in the residual graph, to a node below the mean.
    Index next = 0;   // The current arc; earlier arcs are not admissible.
  };
  struct Workspace {
    std::vector<Index> queue;
    std::vector<Index> next_queue;
    std::vector<Nodes> small_sets;
    std::vector<Nodes> large_sets;
  };

  std::span<Arc> get_arcs(Index node) {
    return std::span(arcs_).subspan(nodes_[node].first, nodes_[node].end - nodes_[node].first);
  }

  void solve_set(Nodes set, Workspace& workspace) {
    workspace.small_sets.assign(1, set);
    while (!workspace.small_sets.empty()) {
      const Nodes next = workspace.small_sets.back();
      workspace.small_sets.pop_back();
      split_set(next, workspace);
    }
  }

  // Assigns the set its final value, or enqueues the components on both sides of a minimum cut.
  void split_set(Nodes set, Workspace& workspace) {
    long double sum = 0.0;
    for (const Index node : set) sum += values_[node];
    const auto mean = static_cast<double>(sum / set.size());
    const std::size_t below = maximize_flow(set, mean, workspace);
    if (below == 0 || below == set.size()) {
      for (const Index node : set) values_[node] = mean;
      return;
    }
    for (const Index node : set) {
      Node& from = nodes_[node];
      for (Index arc = from.first; arc < from.end;) {
        if ((from.label == kUnreached) == (nodes_[arcs_[arc].to].label == kUnreached)) {
          ++arc;
        } else if (arc != --from.end) {
          arcs_[arc] = arcs_[from.end];
          if ((from.label == kUnreached) == (nodes_[arcs_[arc].to].label == kUnreached)) {
            arcs_[arcs_[arc].reverse].reverse = arc;
          }
        }
      }
    }
    enqueue_components(set, workspace);
  }

  void enqueue_components(Nodes set, Workspace& workspace) {
    workspace.queue.assign(set.begin(), set.end());
    for (const Index node : set) nodes_[node].label = kUnreached;
    std::size_t end = 0;
    const auto visit = [&](Index node) {
      if (std::exchange(nodes_[node].label, 0) == kUnreached) set[end++] = node;
    };
    for (const Index seed : workspace.queue) {
      const std::size_t first = end;
      visit(seed);
      for (std::size_t i = first; i < end; ++i) {
        for (const Arc& arc : get_arcs(set[i])) visit(arc.to);
      }
      const Nodes component = set.subspan(first, end - first);
      if (component.size() >= kMinParallelNodeCount) {
        std::ranges::sort(component);  // Memory is then read in order.
        workspace.large_sets.push_back(component);
      } else if (component.size() > 1) {
        workspace.small_sets.push_back(component);
      }
    }
  }

  // Makes every label exact, and lists the nodes that have one, the nearest first.
  void relabel_globally(Nodes set, double mean, std::vector<Index>& reached) {
    reached.clear();
    for (const Index node : set) {
      const bool is_sink = values_[node] < mean - kMeanTolerance;
      nodes_[node].label = is_sink ? 0 : kUnreached;
      nodes_[node].next = nodes_[node].first;
      if (is_sink) reached.push_back(node);
    }
    for (std::size_t i = 0; i < reached.size(); ++i) {
      const Index label = nodes_[reached[i]].label + 1;
      for (const Arc& arc : get_arcs(reached[i])) {
        if (nodes_[arc.to].label != kUnreached || arcs_[arc.reverse].residual_capacity == 0)
          continue;
        nodes_[arc.to].label = label;
        reached.push_back(arc.to);
      }
    }
  }

  // Push-relabel, first in first out. Returns how many nodes can still reach one below the mean;
  // the others are labelled kUnreached.
  std::size_t maximize_flow(Nodes set, double mean, Workspace& workspace) {
    std::vector<Index>& active = workspace.queue;
    std::size_t size = 0;
    for (const Index node : set) size += 1 + get_arcs(node).size();
    while (true) {
      if (set.size() >= kMinParallelNodeCount) monitor_.check_cancellation();
      relabel_globally(set, mean, active);
      const std::size_t reached = active.size();
      std::erase_if(active, [&](Index node) { return values_[node] <= mean + kMeanTolerance; });
      if (active.empty()) return reached;
      // Highest label first, so that excess accumulates along a path.
      std::ranges::reverse(active);
      for (std::size_t work = 0; work < size && !active.empty();) {
        workspace.next_queue.clear();
        for (const Index node : active)
          work += discharge_node(node, mean, reached, workspace.next_queue);
        active.swap(workspace.next_queue);
      }
    }
  }

  // Pushes the node's excess along admissible arcs and enqueues the nodes that become active. If
  // excess remains, relabels and enqueues the node. Returns the work done.
  std::size_t discharge_node(Index index, double mean, std::size_t max_label,
                             std::vector<Index>& queue) {
    Node& node = nodes_[index];
    const double excess_threshold = mean + kMeanTolerance;
    for (; node.next < node.end; ++node.next) {
      Arc& arc = arcs_[node.next];
      if (arc.residual_capacity == 0 || node.label == 0 || nodes_[arc.to].label != node.label - 1)
        continue;
      const double flow = std::min(values_[index] - mean, arc.residual_capacity),
                   before = values_[arc.to];
      arc.residual_capacity -= flow;
      arcs_[arc.reverse].residual_capacity += flow;
      values_[index] -= flow;
      values_[arc.to] += flow;
      if (before <= excess_threshold && values_[arc.to] > excess_threshold) queue.push_back(arc.to);
      if (values_[index] <= excess_threshold) return 1;
    }
    Index min_label = kUnreached;
    for (const Arc& arc : get_arcs(index)) {
      if (arc.residual_capacity > 0) min_label = std::min(min_label, nodes_[arc.to].label);
    }
    node.label = min_label < max_label ? min_label + 1 : kUnreached;
    node.next = node.first;
    if (node.label != kUnreached) queue.push_back(index);
    return 1 + node.end - node.first;
  }

  VectorSpan values_;
  Monitor& monitor_;
  std::vector<Node> nodes_;
  std::vector<Arc> arcs_;
};

}  // namespace

void smooth_scalar_variation(const GraphEdges& edges, VectorSpan values, Monitor& monitor) {
  TotalVariationMaxFlowSolver(edges, values, monitor).solve_all_sets();
}

}  // namespace difftree::detail
