#include <algorithm>
#include <array>
#include <utility>

#include "models/tree_ensemble.hpp"
#include "optimization/ensemble/factor_graph.hpp"

namespace difftree::detail {

bool GraphRestrictor::select_bins(const FactorGraph& parent, const Box& box, FactorGraph& child) {
  bin_ranks_.resize(parent.bins.size() + 1);
  child.axis_bins.clear();
  child.bins.clear();
  for (std::size_t a = 0; a < parent.axis_bins.size(); ++a) {
    const GridAxis& axis = structure_.grid.axes[a];
    const auto first = static_cast<std::uint32_t>(child.bins.size());
    for (std::size_t bin = parent.axis_bins[a].first; bin < parent.axis_bins[a].last; ++bin) {
      const auto [lo, hi] = get_bin_interval(axis, parent.bins[bin], box);
      const bool is_in_box = axis.is_categorical()
                                 ? box.hi[axis.feature + axis.get_level(parent.bins[bin].first)] > 0
                                 : lo <= hi;
      if (is_in_box && parent.is_bin_eliminated[bin] == 0) child.bins.push_back(parent.bins[bin]);
      bin_ranks_[bin + 1] = child.bins.size();
    }
    child.axis_bins.push_back({first, static_cast<std::uint32_t>(child.bins.size())});
    if (child.axis_bins.back().size() == 0) return false;
  }
  child.is_bin_eliminated.assign(child.bins.size(), 0);
  is_boundary_.assign(child.bins.size() + 1, 0);
  child.unary_values = Matrix(parent.constants.size(), child.bins.size());
  for (std::size_t side = 0; side < parent.constants.size(); ++side) {
    for (std::size_t bin = 0; bin < parent.bins.size(); ++bin) {
      if (bin_ranks_[bin + 1] == bin_ranks_[bin]) continue;
      child.unary_values(side, bin_ranks_[bin]) = parent.unary_values(side, bin);
    }
  }
  return true;
}

bool GraphRestrictor::select_leaves(const FactorGraph& parent, const FactorGraph::Factor& factor) {
  kept_leaves_.resize(factor.leaves.size());
  std::size_t count = 0;
  for (std::uint32_t leaf = 0; leaf < factor.leaves.size(); ++leaf) {
    kept_leaves_[count] = leaf;
    count += parent.leaf_values[factor.leaves.first + leaf] != kEliminated;
  }
  const auto keep_leaves_if = [&](const auto& is_kept) {
    const std::size_t old_count = std::exchange(count, 0);
    for (std::size_t i = 0; i < old_count; ++i) {
      const std::uint32_t leaf = kept_leaves_[i];
      kept_leaves_[count] = leaf;
      count += is_kept(leaf);
    }
  };
  for (std::size_t index = factor.scopes.first; index < factor.scopes.last; ++index) {
    const FactorGraph::Scope& scope = parent.scopes[index];
    const IndexRange bins = parent.axis_bins[scope.axis];
    if (bin_ranks_[bins.last] - bin_ranks_[bins.first] == bins.size()) continue;
    const GridAxis& axis = structure_.grid.axes[scope.axis];
    const IndexRange* extents = parent.get_extents(factor, index);
    if (axis.is_categorical()) {
      keep_leaves_if([&](std::uint32_t leaf) {
        const std::uint8_t* mask = &structure_.level_masks[extents[leaf].first];
        for (std::size_t bin = bins.first; bin < bins.last; ++bin) {
          const bool is_kept = bin_ranks_[bin + 1] > bin_ranks_[bin];
          if (is_kept && mask[axis.get_level(parent.bins[bin].first)] != 0) return true;
        }
        return false;
      });
      continue;
    }
    const std::uint32_t* ends = &parent.segment_ends[scope.segments.first];
    keep_leaves_if([&](std::uint32_t leaf) {
      const auto [first, last] = extents[leaf];
      return bin_ranks_[ends[last - 1]] > bin_ranks_[first > 0 ? ends[first - 1] : bins.first];
    });
  }
  kept_leaves_.resize(count);
  return count > 0;
}

// Appends the scope and returns 0, unless every leaf covers the whole axis; it then returns the
// scope's only message. Segments that merge keep the smallest message, as each was a valid bound.
double GraphRestrictor::append_numeric_scope(const FactorGraph& parent,
                                             const FactorGraph::Factor& factor,
                                             std::size_t scope_index, FactorGraph& child) {
  const FactorGraph::Scope& scope = parent.scopes[scope_index];
  const IndexRange* extents = parent.get_extents(factor, scope_index);
  const std::size_t segment_count = scope.segments.size();
  const IndexRange bins = child.axis_bins[scope.axis];
  std::uint32_t* const new_segments = new_segments_.data();
  std::fill_n(new_segments, segment_count + 1, 0);
  for (const std::uint32_t leaf : kept_leaves_) {
    new_segments[extents[leaf].first] = new_segments[extents[leaf].last] = 1;
  }
  new_segments[0] = 0;
  new_segments[segment_count] = 1;
  // The loop has no data-dependent branch: it always writes the open segment, and may then close
  // it.
  std::uint32_t* const ends = kept_ends_.data();
  double* const messages = kept_messages_.data();
  std::uint32_t previous_end = bins.first, start = bins.first, count = 0;
  messages[0] = kInfinity;
  for (std::size_t segment = 0; segment < segment_count; ++segment) {
    const std::uint32_t end = bin_ranks_[parent.segment_ends[scope.segments.first + segment]];
    const std::array candidates{kInfinity, parent.messages[scope.segments.first + segment]};
    messages[count] = std::min(messages[count], candidates[end > previous_end]);
    messages[count + 1] = kInfinity;
    ends[count] = previous_end = end;
    const std::uint32_t is_closed = new_segments[segment + 1] & (end > start);
    start += is_closed * (end - start);
    new_segments[segment + 1] = count += is_closed;
  }
  if (count == 1) return messages[0];
  const auto first_segment = static_cast<std::uint32_t>(child.messages.size());
  child.segment_ends.insert(child.segment_ends.end(), ends, ends + count);
  child.messages.insert(child.messages.end(), messages, messages + count);
  child.scopes.push_back({scope.axis, {first_segment, first_segment + count}});
  child.extents.resize(child.extents.size() + kept_leaves_.size());
  IndexRange* new_extent = child.extents.data() + child.extents.size() - kept_leaves_.size();
  for (const std::uint32_t leaf : kept_leaves_) {
    *new_extent++ = {new_segments[extents[leaf].first], new_segments[extents[leaf].last]};
  }
  return 0.0;
}

// The same for a categorical axis.
double GraphRestrictor::append_categorical_scope(const FactorGraph& parent,
                                                 const FactorGraph::Factor& factor,
                                                 std::size_t scope_index, FactorGraph& child) {
  const FactorGraph::Scope& scope = parent.scopes[scope_index];
  const IndexRange* extents = parent.get_extents(factor, scope_index);
  const GridAxis& axis = structure_.grid.axes[scope.axis];
  const IndexRange bins = parent.axis_bins[scope.axis];
  const auto first_segment = static_cast<std::uint32_t>(child.messages.size());
  bool is_covered = true;
  double min_message = kInfinity;
  for (std::size_t bin = bins.first; bin < bins.last; ++bin) {
    if (bin_ranks_[bin + 1] == bin_ranks_[bin]) continue;
    child.segment_ends.push_back(bin_ranks_[bin + 1]);
    child.messages.push_back(parent.messages[scope.segments.first + bin - bins.first]);
    min_message = std::min(min_message, child.messages.back());
    const std::size_t level = axis.get_level(parent.bins[bin].first);
    is_covered = is_covered && std::ranges::all_of(kept_leaves_, [&](std::uint32_t leaf) {
                   return structure_.level_masks[extents[leaf].first + level] != 0;
                 });
  }
  if (is_covered) {
    child.segment_ends.resize(first_segment);
    child.messages.resize(first_segment);
    return min_message;
  }
  child.scopes.push_back(
      {scope.axis, {first_segment, static_cast<std::uint32_t>(child.messages.size())}});
  for (const std::uint32_t leaf : kept_leaves_) child.extents.push_back(extents[leaf]);
  return 0.0;
}

// Replaces the only scope of a factor by its exact values on that axis.
void GraphRestrictor::fold_last_scope(const FactorGraph& parent, const FactorGraph::Factor& factor,
                                      FactorGraph& child) {
  const FactorGraph::Scope scope = child.scopes.back();
  const GridAxis& axis = structure_.grid.axes[scope.axis];
  const IndexRange bins = child.axis_bins[scope.axis];
  const std::size_t first_extent = child.extents.size() - kept_leaves_.size();
  segment_values_.assign(scope.segments.size(), kEliminated);
  for (std::size_t i = 0; i < kept_leaves_.size(); ++i) {
    const double value = parent.leaf_values[factor.leaves.first + kept_leaves_[i]];
    const auto [first, last] = child.extents[first_extent + i];
    if (!axis.is_categorical()) {
      std::fill(segment_values_.begin() + first, segment_values_.begin() + last, value);
      continue;
    }
    for (std::size_t segment = 0; segment < bins.size(); ++segment) {
      const std::size_t level = axis.get_level(child.bins[bins.first + segment].first);
      if (structure_.level_masks[first + level] != 0) segment_values_[segment] = value;
    }
  }
  std::size_t bin = bins.first;
  for (std::size_t segment = 0; segment < scope.segments.size(); ++segment) {
    for (; bin < child.segment_ends[scope.segments.first + segment]; ++bin) {
      if (segment_values_[segment] == kEliminated) {
        child.is_bin_eliminated[bin] = 1;
      } else {
        child.unary_values(factor.side, bin) += segment_values_[segment];
      }
    }
  }
  child.scopes.pop_back();
  child.segment_ends.resize(scope.segments.first);
  child.messages.resize(scope.segments.first);
  child.extents.resize(first_extent);
}

void GraphRestrictor::append_factor(const FactorGraph& parent, const FactorGraph::Factor& factor,
                                    FactorGraph& child) {
  FactorGraph::Factor restricted = factor;
  restricted.scopes.first = child.scopes.size();
  restricted.first_extent = child.extents.size();
  double dropped_messages = 0.0;
  for (std::size_t index = factor.scopes.first; index < factor.scopes.last; ++index) {
    dropped_messages += structure_.grid.axes[parent.scopes[index].axis].is_categorical()
                            ? append_categorical_scope(parent, factor, index, child)
                            : append_numeric_scope(parent, factor, index, child);
  }
  restricted.scopes.last = child.scopes.size();
  const AxisAlignedTree& tree = structure_.ensemble.trees[factor.tree];
  if (restricted.scopes.size() == 0) {
    const std::size_t leaf = parent.leaf_indices[factor.leaves.first + kept_leaves_.front()];
    const double sign = structure_.sides[factor.side].sign;
    child.constants[factor.side] += sign * tree.leaf_values[leaf];
    const TermRange terms = get_term_range(tree, leaf);
    for (std::size_t term = terms.first; term < terms.last; ++term) {
      child.slopes(factor.side, structure_.grid.axis_indices[tree.term_features[term]]) +=
          sign * tree.term_coefficients[term];
    }
    return;
  }
  if (restricted.scopes.size() == 1 && tree.term_features.empty()) {
    fold_last_scope(parent, factor, child);
    return;
  }
  const IndexRange segments = child.scopes.back().segments;
  for (std::size_t i = segments.first; i < segments.last; ++i)
    child.messages[i] += dropped_messages;
  restricted.leaves.first = child.leaf_values.size();
  for (const std::uint32_t leaf : kept_leaves_) {
    child.leaf_values.push_back(parent.leaf_values[factor.leaves.first + leaf]);
    child.leaf_indices.push_back(parent.leaf_indices[factor.leaves.first + leaf]);
  }
  restricted.leaves.last = child.leaf_values.size();
  child.factors.push_back(restricted);
}

void GraphRestrictor::merge_bins(FactorGraph& child) {
  for (const std::uint32_t end : child.segment_ends) is_boundary_[end] = 1;
  const std::size_t side_count = child.constants.size();
  const auto is_like_previous_bin = [&](std::size_t bin) {
    for (std::size_t side = 0; side < side_count; ++side) {
      if (child.unary_values(side, bin) != child.unary_values(side, bin - 1)) return false;
    }
    return child.bins[bin].first == child.bins[bin - 1].last &&
           child.is_bin_eliminated[bin] == child.is_bin_eliminated[bin - 1];
  };
  for (std::size_t a = 0; a < child.axis_bins.size(); ++a) {
    const auto [first, last] = child.axis_bins[a];
    for (std::size_t bin = first; bin < last; ++bin) {
      if (bin == first || structure_.grid.axes[a].is_categorical() || !is_like_previous_bin(bin)) {
        is_boundary_[bin] = 1;
      }
      bin_ranks_[bin + 1] = bin_ranks_[bin] + is_boundary_[bin];
    }
    child.axis_bins[a] = {bin_ranks_[first], bin_ranks_[last]};
  }
  const std::size_t count = bin_ranks_[child.bins.size()];
  Matrix unary_values(side_count, count);
  for (std::size_t bin = 0; bin < child.bins.size(); ++bin) {
    const std::size_t merged = bin_ranks_[bin + 1] - 1;
    if (is_boundary_[bin] != 0) child.bins[merged].first = child.bins[bin].first;
    child.bins[merged].last = child.bins[bin].last;
    child.is_bin_eliminated[merged] = child.is_bin_eliminated[bin];
    for (std::size_t side = 0; side < side_count; ++side) {
      unary_values(side, merged) = child.unary_values(side, bin);
    }
  }
  child.bins.resize(count);
  child.is_bin_eliminated.resize(count);
  child.unary_values = std::move(unary_values);
  for (std::uint32_t& end : child.segment_ends) end = bin_ranks_[end];
}

void GraphRestrictor::bound_linear_leaves(const Box& box, FactorGraph& child) const {
  for (const FactorGraph::Factor& factor : child.factors) {
    const AxisAlignedTree& tree = structure_.ensemble.trees[factor.tree];
    if (tree.term_features.empty()) continue;
    const double sign = structure_.sides[factor.side].sign;
    for (std::size_t i = 0; i < factor.leaves.size(); ++i) {
      const std::size_t leaf = child.leaf_indices[factor.leaves.first + i];
      double value = sign * tree.leaf_values[leaf];
      const TermRange terms = get_term_range(tree, leaf);
      for (std::size_t term = terms.first; term < terms.last; ++term) {
        const std::size_t a = structure_.grid.axis_indices[tree.term_features[term]];
        IndexRange bins = child.axis_bins[a];
        for (std::size_t scope = factor.scopes.first; scope < factor.scopes.last; ++scope) {
          if (child.scopes[scope].axis != a) continue;
          const std::uint32_t* ends = &child.segment_ends[child.scopes[scope].segments.first];
          const auto [first, last] = child.get_extents(factor, scope)[i];
          bins = {first > 0 ? ends[first - 1] : bins.first, ends[last - 1]};
        }
        const auto [lo, hi] =
            get_bin_interval(structure_.grid.axes[a],
                             {child.bins[bins.first].first, child.bins[bins.last - 1].last}, box);
        const double coefficient = sign * tree.term_coefficients[term];
        value += coefficient * (coefficient > 0 ? hi : lo);
      }
      child.leaf_values[factor.leaves.first + i] = value;
    }
  }
}

bool GraphRestrictor::restrict_graph(const FactorGraph& parent, const Box& box,
                                     FactorGraph& child) {
  if (!select_bins(parent, box, child)) return false;
  new_segments_.resize(std::max(new_segments_.size(), parent.bins.size() + 1));
  kept_ends_.resize(new_segments_.size());
  kept_messages_.resize(new_segments_.size());
  child.constants = parent.constants;
  child.slopes = parent.slopes;
  child.factors.clear();
  child.scopes.clear();
  child.segment_ends.clear();
  child.messages.clear();
  child.leaf_values.clear();
  child.leaf_indices.clear();
  child.extents.clear();
  for (const FactorGraph::Factor& factor : parent.factors) {
    if (!select_leaves(parent, factor)) return false;
    append_factor(parent, factor, child);
  }
  merge_bins(child);
  bound_linear_leaves(box, child);
  return true;
}

}  // namespace difftree::detail
