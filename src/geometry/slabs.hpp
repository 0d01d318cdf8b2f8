#pragma once

// The convex parts of a search space as two-sided linear constraints.

#include <span>
#include <vector>

#include "base/vectors.hpp"
#include "models/search_space.hpp"

namespace difftree::detail {

/// lo <= normal . x <= hi, where `lo` may be -inf. It does not own `normal`.
struct Slab {
  VectorView normal;
  double lo = -kInfinity;
  double hi = kInfinity;

  /// By how much x violates it; not positive if x satisfies it.
  double compute_violation(VectorView x) const;
};

/// A convex polyhedron.
using SlabList = std::vector<Slab>;

/// Merges each pair of rows with opposite normals into one slab, so that an equality is one LP row.
/// The result refers to `half_spaces`.
SlabList to_slabs(const HalfSpaces& half_spaces);

/// The polyhedra whose union, within its box, is the search space: the cuts together with each
/// region, or the cuts alone if there is no region. The result refers to `space`.
std::vector<SlabList> list_convex_parts(const SearchSpace& space);

/// Whether one of the slabs alone excludes all of `box`, by more than an LP's tolerance.
bool excludes_box(std::span<const Slab> slabs, const Box& box);

/// Whether every point of `box` satisfies the slab.
bool contains_box(const Slab& slab, const Box& box);

}  // namespace difftree::detail
