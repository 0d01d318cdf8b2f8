#include "optimization/convex_units.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "relaxation/max_decomposition.hpp"

namespace difftree::detail {
namespace {

// The LP has a dense row and a variable for each unit.
constexpr std::size_t kMaxConvexLpUnitCount = 1'024;

}  // namespace

ConvexUnits find_convex_units(const FlatNetwork& network,
                              std::span<const NetworkSubproblem> subproblems) {
  const std::size_t unit_count = network.unit_count(), p = network.inputs;
  if (subproblems.empty() || unit_count == 0 || unit_count > kMaxConvexLpUnitCount)
    return {std::vector<bool>(unit_count)};
  std::vector<bool> is_relaxable(unit_count, true);
  const MaxDecomposition decomposition(network);
  // A finite lower bound rewards an increase of the form, and a finite upper bound a decrease.
  const auto exclude_units = [&](const AffineConstraintView& constraint) {
    if (constraint.form.end() <= p) return;
    const Box adjoints = decomposition.bound_adjoints(constraint.form);
    for (std::size_t unit = 0; unit < unit_count; ++unit) {
      if ((std::isfinite(constraint.lo) && adjoints.hi[unit] != 0) ||
          (std::isfinite(constraint.hi) && adjoints.lo[unit] != 0)) {
        is_relaxable[unit] = false;
      }
    }
  };
  exclude_units({subproblems[0].objective, 0.0, kInfinity});
  std::ranges::for_each(subproblems[0].constraints, exclude_units);
  std::ranges::for_each(subproblems[0].definitions, exclude_units);
  for (std::size_t unit = unit_count; unit-- > 0;) {
    if (is_relaxable[unit]) continue;
    const AffineFormView& form = network.preactivations[unit];
    for (std::size_t value = std::max(form.first, p); value < form.end(); ++value) {
      if (form.weights[value - form.first] != 0) is_relaxable[value - p] = false;
    }
  }
  const bool is_convex = std::ranges::count(is_relaxable, false) == 0;
  return {std::move(is_relaxable), is_convex};
}

}  // namespace difftree::detail
