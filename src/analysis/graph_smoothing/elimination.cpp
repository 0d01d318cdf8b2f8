#include "analysis/graph_smoothing/elimination.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/random.hpp"

namespace difftree::detail {
namespace {

constexpr std::uint32_t kNone = std::numeric_limits<std::uint32_t>::max();

struct Neighbour {
  std::uint32_t node;
  double weight;
};

// A multigraph with node removal. Arcs to removed nodes stay in their adjacency lists until those
// are cleared, and are then reused.
class EliminationGraph {
 public:
  EliminationGraph(const GraphEdges& edges, std::size_t nodes)
      : nodes_(nodes), by_degree_(kBucketCount) {
    arcs_.reserve(2 * edges.size());
    for (const GraphEdge& edge : edges) add_edge(edge.a, edge.b, edge.weight);
    for (std::uint32_t node = nodes; node-- > 0;) update_bucket(node);
  }

  void add_edge(std::uint32_t a, std::uint32_t b, double weight) {
    add_arc(a, b, weight);
    add_arc(b, a, weight);
  }

  // Call it whenever a node's degree has changed.
  void update_bucket(std::uint32_t node) {
    const std::uint32_t bucket = std::min(nodes_[node].degree, kBucketCount - 1);
    if (bucket == nodes_[node].bucket) return;
    nodes_[node].bucket = bucket;
    by_degree_[bucket].push_back(node);
    min_bucket_ = std::min(min_bucket_, bucket);
  }

  // Removes a node of minimum degree, and lists each of its neighbours once.
  std::uint32_t remove_min_degree_node(std::vector<Neighbour>& neighbours) {
    const std::uint32_t node = pop_min_degree_node();
    nodes_[node].removed = true;
    neighbours.clear();
    for (std::uint32_t index = nodes_[node].first_arc; index != kNone;) {
      const Arc arc = arcs_[index];
      free_arcs_.push_back(index);
      index = arc.next;
      Node& other = nodes_[arc.to];
      if (other.removed) continue;
      --other.degree;
      if (other.slot == kNone) {
        other.slot = neighbours.size();
        neighbours.push_back({arc.to, 0.0});
      }
      neighbours[other.slot].weight += arc.weight;
    }
    for (const Neighbour& neighbour : neighbours) nodes_[neighbour.node].slot = kNone;
    return node;
  }

 private:
  static constexpr std::uint32_t kBucketCount = 1'024;
  struct Arc {
    std::uint32_t to;
    std::uint32_t next;
    double weight;
  };
  struct Node {
    std::uint32_t first_arc = kNone;
    std::uint32_t degree = 0;
    std::uint32_t bucket = kNone;  // Its entries in other buckets are stale.
    std::uint32_t slot = kNone;    // Its index in the current neighbour list.
    bool removed = false;
  };

  void add_arc(std::uint32_t from, std::uint32_t to, double weight) {
    if (free_arcs_.empty()) {
      free_arcs_.push_back(arcs_.size());
      arcs_.emplace_back();
    }
    arcs_[free_arcs_.back()] = {to, nodes_[from].first_arc, weight};
    nodes_[from].first_arc = free_arcs_.back();
    free_arcs_.pop_back();
    ++nodes_[from].degree;
  }

  std::uint32_t pop_min_degree_node() {
    while (true) {
      while (by_degree_[min_bucket_].empty()) ++min_bucket_;
      const std::uint32_t node = by_degree_[min_bucket_].back();
      by_degree_[min_bucket_].pop_back();
      if (!nodes_[node].removed && nodes_[node].bucket == min_bucket_) return node;
    }
  }

  std::vector<Node> nodes_;
  std::vector<Arc> arcs_;
  std::vector<std::uint32_t> free_arcs_;
  std::vector<std::vector<std::uint32_t>> by_degree_;
  std::uint32_t min_bucket_ = 0;
};

}  // namespace

ApproximateCholesky::ApproximateCholesky(const GraphEdges& edges, std::size_t nodes,
                                         Monitor& monitor) {
  EliminationGraph graph(edges, nodes);
  Random random(0xc401);
  Vector excess_diagonal(nodes,
                         1.0);  // The diagonal minus the Laplacian's. No pivot needs a subtraction.
  Vector cumulative_weights;    // running[i]: the weights of neighbours 0 to i.
  std::vector<Neighbour> neighbours;
  steps_.reserve(nodes);
  for (std::size_t step = 0; step < nodes; ++step) {
    if (step % 4'096 == 0) monitor.report_progress("factoring", static_cast<double>(step) / nodes);
    const std::uint32_t node = graph.remove_min_degree_node(neighbours);
    std::ranges::sort(neighbours, [](const Neighbour& a, const Neighbour& b) {
      return a.weight != b.weight ? a.weight < b.weight : a.node < b.node;
    });
    double total = 0.0;
    cumulative_weights.clear();
    for (const Neighbour& neighbour : neighbours)
      cumulative_weights.push_back(total += neighbour.weight);
    const double inverse_pivot = 1 / (excess_diagonal[node] + total);
    steps_.push_back({node, static_cast<std::uint32_t>(neighbours.size()), inverse_pivot});
    for (std::size_t i = 0; i < neighbours.size(); ++i) {
      const double multiplier = neighbours[i].weight * inverse_pivot;
      neighbours_.push_back(neighbours[i].node);
      multipliers_.push_back(multiplier);
      excess_diagonal[neighbours[i].node] += multiplier * excess_diagonal[node];
      if (i + 1 == neighbours.size()) break;
      // All edges to heavier neighbours become one, to a neighbour drawn by weight.
      const auto drawn =
          std::upper_bound(cumulative_weights.begin() + i + 1, cumulative_weights.end() - 1,
                           random.draw_uniform(cumulative_weights[i], total));
      graph.add_edge(neighbours[i].node, neighbours[drawn - cumulative_weights.begin()].node,
                     multiplier * (total - cumulative_weights[i]));
    }
    for (const Neighbour& neighbour : neighbours) graph.update_bucket(neighbour.node);
  }
}

void ApproximateCholesky::solve(VectorSpan x) const {
  std::size_t entry = 0;
  for (const Step& step : steps_) {
    const double value = x[step.node];
    for (const std::size_t end = entry + step.neighbour_count; entry < end; ++entry) {
      x[neighbours_[entry]] += multipliers_[entry] * value;
    }
  }
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    double value = x[step->node] * step->inverse_pivot;
    for (const std::size_t first = entry - step->neighbour_count; entry > first; --entry) {
      value += multipliers_[entry - 1] * x[neighbours_[entry - 1]];
    }
    x[step->node] = value;
  }
}

}  // namespace difftree::detail
