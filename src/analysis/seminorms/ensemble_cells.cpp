#include "analysis/seminorms/ensemble_cells.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "models/affine_tree.hpp"
#include "models/tree_ensemble.hpp"
#include "optimization/ensemble/cell_problem.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxMergedCellCount = 20'000;

// Splits `box` at the median of the first thresholds that it straddles in the trees, until none is
// left. `links` holds the node that `box` is known to reach in each tree.
void append_merged_cells(const TreeEnsemble& ensemble, std::vector<AffineTree::Link> links, Box box,
                         std::string_view operation, std::size_t& cell_count,
                         AffineTreeBuilder& builder) {
  std::vector<std::pair<std::int32_t, double>> splits;
  for (std::size_t index = 0; index < links.size(); ++index) {
    const AxisAlignedTree& tree = ensemble.trees[index];
    for (AffineTree::Link& link = links[index]; !AffineTree::is_leaf(link);) {
      const std::int32_t j = tree.features[link];
      if (box.lo[j] <= tree.thresholds[link] && tree.thresholds[link] < box.hi[j]) {
        splits.emplace_back(j, tree.thresholds[link]);
        break;
      }
      link = box.hi[j] <= tree.thresholds[link] ? tree.left[link] : tree.right[link];
    }
  }
  if (splits.empty()) {
    require(++cell_count <= kMaxMergedCellCount,
            "{} takes a tree ensemble with at most {} cells within the bounds; narrow them, or fix "
            "inputs with lo == hi",
            operation, kMaxMergedCellCount);
    const AffineTree leaf = linearize_ensemble(ensemble, box.lo);
    builder.add_leaf(leaf.slopes.values(), leaf.intercepts.values());
    return;
  }
  const auto median = splits.begin() + std::ssize(splits) / 2;
  std::ranges::nth_element(splits, median);
  const auto [j, threshold] = *median;
  Vector normal(box.lo.size());
  normal[j] = 1.0;
  builder.add_split(normal, threshold);
  Box left = box;
  left.hi[j] = threshold;
  box.lo[j] = std::nextafter(threshold, kInfinity);
  append_merged_cells(ensemble, links, std::move(left), operation, cell_count, builder);
  append_merged_cells(ensemble, std::move(links), std::move(box), operation, cell_count, builder);
}

}  // namespace

Model merge_ensemble_trees(const Model& model, const Box& box, std::string_view operation) {
  require(list_feature_groups(model.inputs).empty(),
          "{} does not take a tree ensemble with categorical inputs", operation);
  const auto& ensemble = std::get<TreeEnsemble>(model.function);
  std::vector<AffineTree::Link> roots;
  for (const AxisAlignedTree& tree : ensemble.trees) roots.push_back(get_root(tree));
  AffineTreeBuilder builder(model.input_count(), model.output_count());
  std::size_t cell_count = 0;
  append_merged_cells(ensemble, std::move(roots), box, operation, cell_count, builder);
  return {ModelKind::affine_tree, model.inputs, model.outputs,
          CrispTree{std::move(builder).finish()}};
}

}  // namespace difftree::detail
