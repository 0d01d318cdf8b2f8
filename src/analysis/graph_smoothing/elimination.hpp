#pragma once

#include "analysis/graph_smoothing/solvers.hpp"

namespace difftree::detail {

/// An approximate Cholesky factor of I + L, for the Laplacian L of a graph, after Kyng and
/// Sachdeva.
///
/// Eliminating a node joins all its neighbours to one another. Here a random tree with the same
/// expected weights replaces that clique, so the graph never gains edges. Nodes of low degree are
/// eliminated first, which makes the factor exact on chains and trees.
class ApproximateCholesky {
 public:
  ApproximateCholesky(const GraphEdges& edges, std::size_t nodes, Monitor& monitor);

  /// x <- (I + L)^-1 x, approximately. The map is symmetric and positive definite.
  void solve(VectorSpan x) const;

 private:
  struct Step {
    std::uint32_t node;
    std::uint32_t neighbour_count;
    double inverse_pivot;
  };

  std::vector<Step> steps_;
  std::vector<std::uint32_t> neighbours_;  // Concatenated over steps_.
  Vector multipliers_;                     // Each neighbour's edge weight divided by the pivot.
};

}  // namespace difftree::detail
