#include "relaxation/network_bounds.hpp"

#include <algorithm>

#include "relaxation/network_lp.hpp"

namespace difftree::detail {
namespace {

// The total number of operations. One LP costs about the cube of its variable count.
constexpr double kLpBudget = 2e9;

}  // namespace

NetworkBounds compute_preactivation_bounds(const ReluNetwork& network, const SearchSpace& space,
                                           Monitor& monitor) {
  const FlatNetwork flat(network);
  std::vector<AffineConstraintView> cuts;
  cuts.reserve(space.cuts.h.size());
  for (std::size_t i = 0; i < space.cuts.h.size(); ++i) {
    cuts.push_back({{space.cuts.G.row(i)}, -kInfinity, space.cuts.h[i]});
  }
  const Deadline no_deadline;
  Relaxation relaxation(flat, no_deadline, monitor);
  NetworkLp program(flat);
  Region region(space.box, flat.unit_count());
  double budget = kLpBudget;
  // Tightens the ranges of `forms`, which depend on the first `units` units, if the budget allows.
  const auto tighten_by_lp = [&](std::span<const AffineFormView> forms, std::size_t units,
                                 VectorSpan lo, VectorSpan hi) {
    const std::size_t unstable_count = count_unstable_units(flat, region, units);
    const auto size = static_cast<double>(unstable_count + flat.inputs);
    const double cost = 2 * static_cast<double>(forms.size()) * size * size * size +
                        static_cast<double>(flat.weight_count * flat.unit_count());
    if (unstable_count == 0 || cost > budget) return false;
    budget -= cost;
    program.build_for_ranges(region, relaxation, units, cuts);
    for (std::size_t i = 0; i < forms.size(); ++i) {
      monitor.check_cancellation();
      hi[i] = std::min(hi[i], program.bound_maximum(forms[i], 1.0));
    }
    for (std::size_t i = 0; i < forms.size(); ++i) {
      monitor.check_cancellation();
      lo[i] = std::max(lo[i], -program.bound_maximum(forms[i], -1.0));
    }
    return true;
  };

  NetworkBounds bounds;
  bounds.empty = !relaxation.tighten(region, TighteningMode::all, cuts);
  for (std::size_t layer = 1; layer < flat.layer_count() && !bounds.empty; ++layer) {
    const std::size_t begin = flat.layer_starts[layer],
                      count = flat.layer_starts[layer + 1] - begin;
    if (tighten_by_lp(std::span(flat.preactivations).subspan(begin, count), begin,
                      VectorSpan(region.preactivations.lo).subspan(begin),
                      VectorSpan(region.preactivations.hi).subspan(begin))) {
      bounds.empty = !relaxation.tighten(region, TighteningMode::all, cuts);
    }
  }
  if (bounds.empty) return bounds;
  for (const AffineFormView& output : flat.outputs) {
    bounds.outputs.lo.push_back(-relaxation.bound_maximum(output, -1.0));
    bounds.outputs.hi.push_back(relaxation.bound_maximum(output, 1.0));
  }
  tighten_by_lp(flat.outputs, flat.unit_count(), bounds.outputs.lo, bounds.outputs.hi);
  bounds.preactivations = region.preactivations;
  return bounds;
}

}  // namespace difftree::detail
