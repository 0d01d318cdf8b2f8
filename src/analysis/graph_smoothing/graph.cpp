#include "difftree/graph.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "analysis/graph_smoothing/solvers.hpp"
#include "base/checks.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"

namespace difftree {
namespace {

using namespace detail;

// Nodes, and the two directions of each edge, are counted in 32 bits.
constexpr std::size_t kMaxElementCount = std::size_t{1} << 30;
constexpr double kMaxValue = 1e100;
// For values of about 1, an edge outside this range acts as if it were absent, or rigid.
constexpr double kMinEdgeWeight = 1e-30;
constexpr double kMaxEdgeWeight = 1e20;

double get_edge_weight(const Graph& graph, std::size_t edge) {
  return graph.weights.empty() ? 1.0 : graph.weights[edge];
}

void check_graph(const Graph& graph, MatrixView values, Penalty penalty) {
  const std::size_t edges = graph.edge_count(), nodes = values.rows();
  require(penalty != Penalty::h2, "penalty must be 'h1' or 'tv' on a graph, not 'h2'");
  require(graph.ends.size() % 2 == 0, "edges must have two nodes each");
  require(edges <= kMaxElementCount && nodes <= kMaxElementCount,
          "the graph has {} nodes and {} edges; the limit for each is {}", nodes, edges,
          kMaxElementCount);
  require(graph.weights.empty() || graph.weights.size() == edges,
          "weights has {} values, but there are {} edges", graph.weights.size(), edges);
  require_finite("values", values);
  for (std::size_t i = 0; i < graph.ends.size(); ++i) {
    require(static_cast<std::size_t>(graph.ends[i]) < nodes,
            "edges: row {} names node {}, but values has {} nodes, numbered from 0", i / 2,
            graph.ends[i], nodes);
  }
  for (std::size_t edge = 0; edge < graph.weights.size(); ++edge) {
    require(graph.weights[edge] >= 0 && std::isfinite(graph.weights[edge]),
            "weights must be finite and not negative, but row {} is {}", edge, graph.weights[edge]);
  }
}

GraphEdges make_scaled_edges(const Graph& graph, double factor) {
  GraphEdges edges;
  edges.reserve(graph.edge_count());
  for (std::size_t edge = 0; edge < graph.edge_count(); ++edge) {
    const auto a = static_cast<std::uint32_t>(graph.ends[2 * edge]);
    const auto b = static_cast<std::uint32_t>(graph.ends[2 * edge + 1]);
    const double weight = factor * get_edge_weight(graph, edge);
    if (a != b && weight > kMinEdgeWeight)
      edges.push_back({a, b, std::min(weight, kMaxEdgeWeight)});
  }
  return edges;
}

// values = center + unit * scaled. All columns share `unit`, which preserves Euclidean geometry.
struct ValueScaling {
  Vector center;
  double unit = 0.0;
};

ValueScaling compute_value_scaling(MatrixView values) {
  ValueScaling scaling;
  for (std::size_t k = 0; k < values.cols(); ++k) {
    double lo = kInfinity, hi = -kInfinity;
    for (std::size_t i = 0; i < values.rows(); ++i) {
      lo = std::min(lo, values(i, k));
      hi = std::max(hi, values(i, k));
    }
    require(std::max(-lo, hi) <= kMaxValue,
            "values range from {} to {}, but their magnitude must not exceed {}", lo, hi,
            kMaxValue);
    scaling.center.push_back((lo + hi) / 2);
    scaling.unit = std::max(scaling.unit, (hi - lo) / 2);
  }
  return scaling;
}

}  // namespace

double graph_energy(const Graph& graph, MatrixView values, Penalty penalty) {
  check_graph(graph, values, penalty);
  long double energy = 0.0;  // Its range also holds the square of any double.
  for (std::size_t edge = 0; edge < graph.edge_count(); ++edge) {
    const auto a = static_cast<std::size_t>(graph.ends[2 * edge]);
    const auto b = static_cast<std::size_t>(graph.ends[2 * edge + 1]);
    long double squared = 0.0;
    for (std::size_t k = 0; k < values.cols(); ++k) {
      const long double difference = static_cast<long double>(values(a, k)) - values(b, k);
      squared += difference * difference;
    }
    energy +=
        get_edge_weight(graph, edge) * (penalty == Penalty::h1 ? squared : std::sqrt(squared));
  }
  return static_cast<double>(energy);
}

SmoothedGraph smooth_graph(const Graph& graph, MatrixView values,
                           const GraphSmoothingOptions& options, const Control& control) {
  require_non_negative("weight", options.weight);
  require_positive("tolerance", options.tolerance);
  require_between("max_iterations", options.max_iterations, 1,
                  std::numeric_limits<std::int64_t>::max());
  check_graph(graph, values, options.penalty);
  const ValueScaling scaling = compute_value_scaling(values);
  const bool quadratic = options.penalty == Penalty::h1;
  SmoothedGraph result{values.copy()};
  if (scaling.unit == 0) return result;
  const GraphEdges edges =
      make_scaled_edges(graph, quadratic ? options.weight : options.weight / (2 * scaling.unit));
  if (edges.empty()) return result;

  Matrix& x = result.values;
  for (std::size_t i = 0; i < x.rows(); ++i) {
    for (std::size_t k = 0; k < x.cols(); ++k)
      x(i, k) = (x(i, k) - scaling.center[k]) / scaling.unit;
  }
  Monitor monitor(control);
  if (quadratic) {
    result.converged = smooth_quadratic(edges, x, options.max_iterations, monitor);
  } else if (x.cols() == 1) {
    smooth_scalar_variation(edges, x.values(), monitor);
  } else {
    result.converged =
        smooth_vector_variation(edges, x, options.tolerance, options.max_iterations, monitor);
  }
  for (std::size_t i = 0; i < x.rows(); ++i) {
    for (std::size_t k = 0; k < x.cols(); ++k) x(i, k) = scaling.center[k] + scaling.unit * x(i, k);
  }
  return result;
}

}  // namespace difftree
