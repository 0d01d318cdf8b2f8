#include "optimization/ensemble/factor_graph.hpp"

#include <algorithm>
#include <utility>

#include "models/tree_ensemble.hpp"

namespace difftree::detail {
namespace {

// Appends one tree to the graph of the whole grid.
class FactorBuilder {
 public:
  FactorBuilder(EnsembleStructure& structure, FactorGraph& graph, std::size_t side,
                std::size_t tree_index)
      : structure_(structure),
        graph_(graph),
        tree_(structure.ensemble.trees[tree_index]),
        factor_{static_cast<std::uint32_t>(side), static_cast<std::uint32_t>(tree_index)} {}

  void append_factor() {
    append_scopes();
    factor_.leaves.first = graph_.leaf_values.size();
    append_leaves(get_root(tree_));
    factor_.leaves.last = graph_.leaf_values.size();
    factor_.first_extent = graph_.extents.size();
    for (std::size_t scope = 0; scope < path_.size(); ++scope) {
      for (std::size_t leaf = 0; leaf < factor_.leaves.size(); ++leaf) {
        graph_.extents.push_back(leaf_extents_[leaf * path_.size() + scope]);
      }
    }
    graph_.factors.push_back(factor_);
  }

 private:
  const GridAxis& get_axis(std::size_t split) const {
    return structure_.grid.axes[get_axis_index(split)];
  }
  std::uint32_t get_axis_index(std::size_t split) const {
    return structure_.grid.axis_indices[tree_.features[split]];
  }

  void append_scopes() {
    std::vector<std::pair<std::uint32_t, std::uint32_t>> ends;  // An axis, and a count of bins.
    for (std::size_t split = 0; split < tree_.split_count(); ++split) {
      const GridAxis& axis = get_axis(split);
      left_bin_counts_.push_back(axis.count_left_bins(tree_.thresholds[split]));
      ends.emplace_back(get_axis_index(split), axis.bin_count());
      if (!axis.is_categorical() && left_bin_counts_.back() > 0) {
        ends.emplace_back(get_axis_index(split), left_bin_counts_.back());
      }
    }
    std::ranges::sort(ends);
    ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
    factor_.scopes.first = graph_.scopes.size();
    std::uint32_t first_segment = graph_.segment_ends.size();
    for (const auto& [axis_index, end] : ends) {
      const GridAxis& axis = structure_.grid.axes[axis_index];
      for (std::uint32_t count = axis.is_categorical() ? 1 : end; count <= end; ++count) {
        graph_.segment_ends.push_back(graph_.axis_bins[axis_index].first + count);
      }
      if (end < axis.bin_count()) continue;
      const IndexRange segments{first_segment,
                                static_cast<std::uint32_t>(graph_.segment_ends.size())};
      graph_.scopes.push_back({axis_index, segments});
      path_.push_back({0, segments.size()});  // Offset 0 is the mask of all levels.
      first_segment = segments.last;
    }
    factor_.scopes.last = graph_.scopes.size();
    graph_.messages.resize(graph_.segment_ends.size());
  }

  // The part of `extent` that goes one way at a categorical split; nothing if it is empty.
  IndexRange split_levels(std::size_t split, IndexRange extent, bool is_left) {
    const GridAxis& axis = get_axis(split);
    std::vector<std::uint8_t>& masks = structure_.level_masks;
    const auto offset = static_cast<std::uint32_t>(masks.size());
    masks.resize(offset + axis.level_count);
    std::uint32_t count = 0;
    for (std::size_t bin = 0; bin < axis.bin_count(); ++bin) {
      const std::size_t level = axis.get_level(bin);
      if (masks[extent.first + level] == 0 || is_left_level(tree_, split, level) != is_left)
        continue;
      masks[offset + level] = 1;
      ++count;
    }
    return {offset, offset + count};
  }

  IndexRange split_segments(std::size_t split, const FactorGraph::Scope& scope, IndexRange extent,
                            bool is_left) const {
    const auto ends =
        std::span(graph_.segment_ends).subspan(scope.segments.first, scope.segments.size());
    const std::uint32_t end = graph_.axis_bins[scope.axis].first + left_bin_counts_[split];
    const auto middle =
        static_cast<std::uint32_t>(std::ranges::upper_bound(ends, end) - ends.begin());
    (is_left ? extent.last : extent.first) = std::clamp(middle, extent.first, extent.last);
    return extent;
  }

  void append_leaves(AffineTree::Link link) {
    if (AffineTree::is_leaf(link)) {
      const std::size_t leaf = AffineTree::leaf_of(link);
      graph_.leaf_values.push_back(structure_.sides[factor_.side].sign * tree_.leaf_values[leaf]);
      graph_.leaf_indices.push_back(leaf);
      leaf_extents_.insert(leaf_extents_.end(), path_.begin(), path_.end());
      return;
    }
    const auto scopes = std::span(graph_.scopes).subspan(factor_.scopes.first);
    const auto scope =
        std::ranges::lower_bound(scopes, get_axis_index(link), {}, &FactorGraph::Scope::axis);
    IndexRange& extent = path_[scope - scopes.begin()];
    const IndexRange whole = extent;
    for (const bool is_left : {true, false}) {
      extent = is_categorical_split(tree_, link) ? split_levels(link, whole, is_left)
                                                 : split_segments(link, *scope, whole, is_left);
      if (extent.size() > 0) append_leaves(is_left ? tree_.left[link] : tree_.right[link]);
    }
    extent = whole;
  }

  EnsembleStructure& structure_;
  FactorGraph& graph_;
  const AxisAlignedTree& tree_;
  FactorGraph::Factor factor_;
  std::vector<std::uint32_t> left_bin_counts_;  // Of each split.
  std::vector<IndexRange> path_;                // The current node's extent on each scope.
  std::vector<IndexRange> leaf_extents_;        // (leaves, scopes)
};

}  // namespace

std::size_t FactorGraph::estimate_memory_bytes() const {
  return sizeof(FactorGraph) + sizeof(Factor) * factors.size() + sizeof(Scope) * scopes.size() +
         12 * (messages.size() + leaf_values.size()) +
         8 * (extents.size() + bins.size() + axis_bins.size() + unary_values.size() +
              slopes.size());
}

FactorGraph build_factor_graph(EnsembleStructure& structure) {
  FactorGraph graph;
  for (const GridAxis& axis : structure.grid.axes) {
    const auto first = static_cast<std::uint32_t>(graph.bins.size());
    for (std::uint32_t bin = 0; bin < axis.bin_count(); ++bin) graph.bins.push_back({bin, bin + 1});
    graph.axis_bins.push_back({first, static_cast<std::uint32_t>(graph.bins.size())});
    structure.level_masks.resize(std::max(structure.level_masks.size(), axis.level_count), 1);
  }
  graph.is_bin_eliminated.resize(graph.bins.size());
  graph.unary_values = Matrix(structure.sides.size(), graph.bins.size());
  graph.slopes = Matrix(structure.sides.size(), graph.axis_bins.size());
  for (std::size_t side = 0; side < structure.sides.size(); ++side) {
    const auto [output, sign] = structure.sides[side];
    graph.constants.push_back(sign * structure.ensemble.base_scores[output]);
    for (std::size_t index = 0; index < structure.ensemble.trees.size(); ++index) {
      if (std::cmp_not_equal(structure.ensemble.trees[index].output, output)) continue;
      FactorBuilder(structure, graph, side, index).append_factor();
    }
  }
  return graph;
}

}  // namespace difftree::detail
