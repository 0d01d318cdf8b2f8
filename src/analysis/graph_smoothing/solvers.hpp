#pragma once

// The solvers of smooth_graph. Each takes values scaled to about 1 and smooths them in place.

#include <cstdint>
#include <vector>

#include "base/monitor.hpp"
#include "difftree/matrix.hpp"

namespace difftree::detail {

struct GraphEdge {
  std::uint32_t a;
  std::uint32_t b;  ///< Not a.
  double weight;    ///< Positive.
};
using GraphEdges = std::vector<GraphEdge>;

/// Minimises |x - values|^2 + sum weight |x_a - x_b|^2. Returns false if `max_iterations` is
/// reached.
bool smooth_quadratic(const GraphEdges& edges, Matrix& values, std::int64_t max_iterations,
                      Monitor& monitor);

/// Minimises |x - values|^2 / 2 + sum weight |x_a - x_b| exactly, for one value at each node.
void smooth_scalar_variation(const GraphEdges& edges, VectorSpan values, Monitor& monitor);

/// The same for a vector at each node, to a relative duality gap of `tolerance`. False if the
/// iterations ran out.
bool smooth_vector_variation(const GraphEdges& edges, Matrix& values, double tolerance,
                             std::int64_t max_iterations, Monitor& monitor);

}  // namespace difftree::detail
