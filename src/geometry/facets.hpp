#pragma once

// The facets that the leaves of a crisp tree share inside a box. Leaves and splits are identified
// by index, not by id.

#include <functional>
#include <span>
#include <vector>

#include "geometry/hyperplane.hpp"
#include "geometry/leaf_cells.hpp"

namespace difftree::detail {

struct Facet {
  std::size_t split = 0;  ///< The split whose hyperplane contains the facet.
  std::size_t left = 0;   ///< The leaf on the <= side.
  std::size_t right = 0;
  Vector centre;        ///< Of the largest ball within the hyperplane.
  double radius = 0.0;  ///< In units of `scale`, capped at 1. With one free input it is 1.
};

/// Every facet whose radius exceeds `min_radius`, ordered by split, left leaf and right leaf.
/// Arbitrarily thin leaves are included. See compute_length_scales for `scale`.
std::vector<Facet> find_facets(const AffineTree& tree, const Box& box, VectorView scale,
                               double min_radius, Monitor& monitor);

/// The argument of a facet visitor. It is valid only during the call.
struct FacetVisit {
  const Facet& facet;
  const Hyperplane& plane;
  Polytope& shape;
  std::size_t worker;  ///< As in parallel_for.
};

/// Visits the facets between `cells` without storing them. The facets of one split are visited in
/// order on one thread; different splits may be visited concurrently.
void for_each_facet(const AffineTree& tree, std::span<const LeafCell> cells, const Box& box,
                    VectorView scale, double min_radius, Monitor& monitor,
                    const std::function<void(const FacetVisit&)>& visit);

}  // namespace difftree::detail
