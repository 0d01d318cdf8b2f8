#pragma once

// Sobolev penalties on graphs, where differences along edges replace the gradient.

#include <cstdint>
#include <span>

#include "difftree/control.hpp"
#include "difftree/fit_smoother.hpp"
#include "difftree/matrix.hpp"

namespace difftree {

/// Views of an undirected graph's edges. A repeated edge counts each time; a loop is ignored.
struct Graph {
  std::span<const std::int64_t> ends;  ///< (edges, 2), row-major: the nodes that each edge joins.
  VectorView weights;                  ///< Optional, (edges,), not negative.

  std::size_t edge_count() const { return ends.size() / 2; }
};

/// The sum over the edges of weight * |a - b|^2 for `h1`, or of weight * |a - b| for `tv`, where a
/// and b are the rows of `values` (nodes, d) at the edge's ends and |.| is the Euclidean length.
double graph_energy(const Graph& graph, MatrixView values, Penalty penalty = Penalty::h1);

struct GraphSmoothingOptions {
  double weight = 1.0;  ///< The penalty's weight; not negative.
  Penalty penalty = Penalty::h1;
  /// `tv` with d > 1 stops once the objective is proven to be within this fraction of its minimum.
  /// The other cases are solved to round-off.
  double tolerance = 1e-6;
  std::int64_t max_iterations = 100'000;
};

struct SmoothedGraph {
  Matrix values;          ///< (nodes, d)
  bool converged = true;  ///< False if `max_iterations` was reached.
};

/// Generalised total variation minimisation (GTVMin): the x that minimises
///
///     sum over nodes of |x - values|^2  +  weight * graph_energy(x).
SmoothedGraph smooth_graph(const Graph& graph, MatrixView values,
                           const GraphSmoothingOptions& options = {}, const Control& control = {});

}  // namespace difftree
