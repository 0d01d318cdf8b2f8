#pragma once

// The rows that restrict the inputs to a union of regions.

#include <vector>

#include "export/formulation/builder.hpp"
#include "geometry/leaf_cells.hpp"

namespace difftree::detail {

struct DomainRegion {
  std::size_t index = 0;  ///< In SearchSpace::regions.
  CellShape shape;        ///< Its intersection with the box and the cuts.
};

/// A search space as a convex set and the regions that intersect it.
struct DecomposedSpace {
  SearchSpace convex_part;            ///< Has no regions. A single region is merged into its cuts.
  std::vector<DomainRegion> regions;  ///< Empty, or at least two.
};

/// Throws InvalidInput if the space is empty.
DecomposedSpace decompose_space(const SearchSpace& space, Monitor& monitor);

/// Adds ceil(log2(regions.size())) binaries, or for Form::smooth one bilinear row.
void add_domain_regions(const std::vector<DomainRegion>& regions, Form form,
                        FormulationBuilder& builder);

}  // namespace difftree::detail
