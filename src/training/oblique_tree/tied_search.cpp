#include "training/oblique_tree/tied_search.hpp"

#include <algorithm>
#include <utility>

#include "base/parallel.hpp"
#include "training/oblique_tree/split_candidates.hpp"
#include "training/oblique_tree/split_refinement.hpp"

namespace difftree::detail::crisp {
namespace {

constexpr std::size_t kTiedStartCount = 4;
constexpr int kProposalsPerLevel = 4;

// One plane for each level; empty where no split uses the level.
using LevelPlanes = std::vector<Vector>;

LevelPlanes collect_level_planes(const Node& root, std::size_t depth) {
  LevelPlanes planes(depth);
  visit_splits(root, [&](const Node& split) { planes[split.tie_group] = split.plane; });
  return planes;
}

// Splits on each plane from `level` on, wherever both sides keep enough rows for a leaf.
void add_supported_splits(Node& node, const ColumnMajorDataset& dataset, const LevelPlanes& planes,
                          std::size_t level) {
  const TreeProblem& problem = dataset.problem();
  for (; level < planes.size() && problem.can_support_leaf(dataset.size() / 2.0); ++level) {
    if (planes[level].empty()) continue;
    const std::vector<float> values = dataset.project(planes[level]);
    const auto right_count = std::ranges::count_if(values, [](float value) { return value > 0; });
    if (!problem.can_support_leaf(std::min(right_count, std::ssize(values) - right_count)))
      continue;
    node.split(planes[level]);
    node.tie_group = level;
    for (std::size_t side = 0; side < 2; ++side) {
      add_supported_splits(node.children[side], dataset.select_side(node.plane, side), planes,
                           level + 1);
    }
    return;
  }
}

class TiedSearch {
 public:
  TiedSearch(const ColumnMajorDataset& dataset, const TreeFitContext& context, Random random)
      : dataset_(dataset),
        grouped_(dataset.copy()),
        depth_(context.limit().depth),
        evaluator_(dataset.problem(), context.monitor()),
        random_(random) {}

  Node rebuild_tree(const Node& source) { return build_tree(collect_level_planes(source, depth_)); }

  // Fills each unused level with the best of a few proposals.
  Node grow_tree(const Node& start) {
    Node tree = rebuild_tree(start);
    for (std::size_t level = 0; level < depth_; ++level) {
      LevelPlanes planes = collect_level_planes(tree, depth_);
      if (!planes[level].empty()) continue;
      const Node base = tree;
      for (int proposal = 0; proposal < kProposalsPerLevel; ++proposal) {
        planes[level] = propose_plane(base, dataset_);
        if (Node candidate = build_tree(planes); candidate.risk < tree.risk) {
          tree = std::move(candidate);
        }
      }
      refine_planes(tree, 0.3);
    }
    for (const double width : {0.3, 0.15, 0.07}) refine_planes(tree, width);
    return tree;
  }

 private:
  Node build_tree(const LevelPlanes& planes) {
    Node root;
    add_supported_splits(root, grouped_, planes, 0);
    evaluator_.evaluate_tree(root, grouped_, true);
    return root;
  }

  void refine_planes(Node& tree, double width) {
    refine_splits(tree, grouped_, {width, 15}, evaluator_);
    tree = rebuild_tree(tree);
  }

  // A split for one leaf, which is drawn with probability proportional to its error.
  Vector propose_plane(const Node& node, const ColumnMajorDataset& rows) {
    if (node.is_leaf()) return propose_split(node, rows, 0.1, random_, evaluator_);
    const std::size_t side = random_.draw_uniform() * node.error < node.children[0].error ? 0 : 1;
    return propose_plane(node.children[side], rows.select_side(node.plane, side));
  }

  const ColumnMajorDataset& dataset_;
  ColumnMajorDataset grouped_;  // The same rows, which refine_splits reorders.
  std::size_t depth_;
  Evaluator evaluator_;
  Random random_;
};

}  // namespace

Node build_tied_splits(const Node& source, const TreeFitContext& context) {
  return TiedSearch(context.dataset(), context, Random(0)).rebuild_tree(source);
}

Node search_tied_splits(const Node& start, const TreeFitContext& context, std::uint64_t seed) {
  const ColumnMajorDataset sample = context.dataset().select_first(
      std::max<std::size_t>(5'000, 16 * context.options().max_leaves));
  std::vector<Node> trees(kTiedStartCount);
  context.monitor().report_progress("placing splits", 0.0);
  parallel_for(trees.size(), context.monitor(), [&](std::size_t index, std::size_t) {
    trees[index] =
        TiedSearch(sample, context, Random(seed, 1 + index)).grow_tree(index == 0 ? start : Node());
  });
  return build_tied_splits(*std::ranges::min_element(trees, {}, &Node::risk), context);
}

}  // namespace difftree::detail::crisp
