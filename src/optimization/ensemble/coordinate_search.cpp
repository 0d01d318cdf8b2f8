#include "optimization/ensemble/coordinate_search.hpp"

#include <algorithm>
#include <utility>

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxCoordinateRoundCount = 8;

}  // namespace

void CoordinateSearch::update_mismatches(const FactorGraph& graph, ScopeReference reference,
                                         std::size_t bin, int change) {
  const FactorGraph::Factor& factor = graph.factors[reference.factor];
  const auto [axis_index, segments] = graph.scopes[reference.scope];
  const GridAxis& axis = structure_.grid.axes[axis_index];
  const IndexRange* extents = graph.get_extents(factor, reference.scope);
  std::int32_t* counts = &mismatch_counts_[factor.leaves.first];
  const std::size_t leaf_count = factor.leaves.size();
  if (axis.is_categorical()) {
    const std::uint8_t* masks = &structure_.level_masks[axis.get_level(graph.bins[bin].first)];
    for (std::size_t leaf = 0; leaf < leaf_count; ++leaf) {
      counts[leaf] += masks[extents[leaf].first] == 0 ? change : 0;
    }
    return;
  }
  std::uint32_t segment = 0;
  while (graph.segment_ends[segments.first + segment] <= bin) ++segment;
  for (std::size_t leaf = 0; leaf < leaf_count; ++leaf) {
    counts[leaf] += segment - extents[leaf].first >= extents[leaf].size() ? change : 0;
  }
}

// Adds the leaves that match the current bins of every other axis.
void CoordinateSearch::add_scope_values(const FactorGraph& graph, ScopeReference reference,
                                        double weight, std::size_t current_bin) {
  const FactorGraph::Factor& factor = graph.factors[reference.factor];
  const auto [axis_index, segments] = graph.scopes[reference.scope];
  const GridAxis& axis = structure_.grid.axes[axis_index];
  const IndexRange bins = graph.axis_bins[axis_index];
  const IndexRange* extents = graph.get_extents(factor, reference.scope);
  const std::uint32_t* ends = &graph.segment_ends[segments.first];
  for (std::size_t leaf = 0; leaf < factor.leaves.size(); ++leaf) {
    if (mismatch_counts_[factor.leaves.first + leaf] > 1) continue;
    const double value = graph.leaf_values[factor.leaves.first + leaf];
    if (value == kEliminated) continue;
    const bool is_current = mismatch_counts_[factor.leaves.first + leaf] == 0;
    const auto add_range = [&](std::size_t first, std::size_t last) {
      value_steps_[first] += weight * value;
      value_steps_[last] -= weight * value;
      ++count_steps_[first];
      --count_steps_[last];
    };
    const auto [first, last] = extents[leaf];
    if (!axis.is_categorical()) {
      const std::size_t first_bin = first > 0 ? ends[first - 1] : bins.first;
      if (is_current || current_bin < first_bin || current_bin >= ends[last - 1]) {
        add_range(first_bin, ends[last - 1]);
      }
      continue;
    }
    const auto is_covered = [&](std::size_t bin) {
      return structure_.level_masks[extents[leaf].first + axis.get_level(graph.bins[bin].first)] !=
             0;
    };
    if (!is_current && is_covered(current_bin)) continue;
    for (std::size_t bin = bins.first; bin < bins.last; ++bin) {
      if (is_covered(bin)) add_range(bin, bin + 1);
    }
  }
}

// The bin in which most factors have a leaf that is not eliminated, and then with the best value.
std::size_t CoordinateSearch::find_best_bin(const FactorGraph& graph, std::size_t axis,
                                            VectorView weights, VectorView bin_values,
                                            std::size_t current_bin) {
  const auto [first, last] = graph.axis_bins[axis];
  std::fill_n(&value_steps_[first], last - first + 1, 0.0);
  std::fill_n(&count_steps_[first], last - first + 1, 0);
  for (const ScopeReference reference : axis_scopes_[axis]) {
    add_scope_values(graph, reference, weights[graph.factors[reference.factor].side], current_bin);
  }
  std::pair<std::int32_t, double> sum, best{-1, 0.0};
  std::size_t best_bin = current_bin;
  for (std::size_t bin = first; bin < last; ++bin) {
    sum.first += count_steps_[bin];
    sum.second += value_steps_[bin];
    const std::pair score{sum.first, sum.second + bin_values[bin]};
    if (bin_values[bin] == kEliminated || score < best) continue;
    if (score > best || bin == current_bin) best_bin = bin;
    best = score;
  }
  return best_bin;
}

double CoordinateSearch::improve_bins(const FactorGraph& graph, VectorView weights,
                                      VectorView bin_values, std::vector<std::size_t>& bins) {
  axis_scopes_.resize(bins.size());
  for (std::vector<ScopeReference>& references : axis_scopes_) references.clear();
  mismatch_counts_.assign(graph.leaf_values.size(), 0);
  value_steps_.resize(graph.bins.size() + 1);
  count_steps_.resize(graph.bins.size() + 1);
  for (std::uint32_t factor = 0; factor < graph.factors.size(); ++factor) {
    const IndexRange scopes = graph.factors[factor].scopes;
    for (std::uint32_t scope = scopes.first; scope < scopes.last; ++scope) {
      axis_scopes_[graph.scopes[scope].axis].push_back({factor, scope});
      update_mismatches(graph, {factor, scope}, bins[graph.scopes[scope].axis], 1);
    }
  }
  std::size_t unchanged_count = 0;
  for (std::size_t step = 0;
       step < kMaxCoordinateRoundCount * bins.size() && unchanged_count < bins.size(); ++step) {
    const std::size_t axis = step % bins.size();
    const std::size_t bin = find_best_bin(graph, axis, weights, bin_values, bins[axis]);
    ++unchanged_count;
    if (bin == bins[axis]) continue;
    for (const ScopeReference reference : axis_scopes_[axis]) {
      update_mismatches(graph, reference, bins[axis], -1);
      update_mismatches(graph, reference, bin, 1);
    }
    bins[axis] = bin;
    unchanged_count = 1;
  }
  double total = 0.0;
  for (const std::size_t bin : bins) total += bin_values[bin];
  for (const FactorGraph::Factor& factor : graph.factors) {
    const std::int32_t* counts = mismatch_counts_.data();
    const std::size_t leaf =
        std::find(counts + factor.leaves.first, counts + factor.leaves.last, 0) - counts;
    if (leaf == factor.leaves.last || graph.leaf_values[leaf] == kEliminated) return kEliminated;
    total += weights[factor.side] * graph.leaf_values[leaf];
  }
  return total;
}

}  // namespace difftree::detail
