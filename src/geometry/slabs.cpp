#include "geometry/slabs.hpp"

#include <algorithm>

#include "geometry/affine_form.hpp"

namespace difftree::detail {

double Slab::compute_violation(VectorView x) const {
  const double value = dot(normal, x);
  return std::max(lo - value, value - hi);
}

SlabList to_slabs(const HalfSpaces& half_spaces) {
  SlabList slabs;
  for (std::size_t i = 0; i < half_spaces.h.size(); ++i) {
    const VectorView normal = half_spaces.G.row(i);
    const auto opposite = std::ranges::find_if(slabs, [&](const Slab& slab) {
      return std::ranges::equal(slab.normal, normal, [](double a, double b) { return a == -b; });
    });
    if (opposite == slabs.end()) {
      slabs.push_back({normal, -kInfinity, half_spaces.h[i]});
    } else {
      opposite->lo = std::max(opposite->lo, -half_spaces.h[i]);
    }
  }
  return slabs;
}

std::vector<SlabList> list_convex_parts(const SearchSpace& space) {
  std::vector<SlabList> parts(std::max<std::size_t>(space.regions.size(), 1), to_slabs(space.cuts));
  for (std::size_t r = 0; r < space.regions.size(); ++r) {
    const SlabList region = to_slabs(space.regions[r]);
    parts[r].insert(parts[r].end(), region.begin(), region.end());
  }
  return parts;
}

bool excludes_box(std::span<const Slab> slabs, const Box& box) {
  constexpr double kRelativeTolerance = 1e-10;
  return std::ranges::any_of(slabs, [&](const Slab& slab) {
    const double maximum = maximize_over_box(slab.normal, box);
    const double minimum = maximum - compute_range_width(slab.normal, box);
    const double distance = std::max(slab.lo - maximum, minimum - slab.hi);
    return distance > 0 && distance > kRelativeTolerance * compute_term_magnitude(slab.normal, box);
  });
}

bool contains_box(const Slab& slab, const Box& box) {
  const double maximum = maximize_over_box(slab.normal, box);
  return maximum <= slab.hi && maximum - compute_range_width(slab.normal, box) >= slab.lo;
}

}  // namespace difftree::detail
