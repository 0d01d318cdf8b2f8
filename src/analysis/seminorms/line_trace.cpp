#include "analysis/seminorms/line_trace.hpp"

namespace difftree::detail {
namespace {

struct LineTracer {
  const AffineTree& tree;
  VectorView x;
  std::size_t input;
  std::vector<LinePiece>& pieces;

  void trace_subtree(AffineTree::Link link, double lo, double hi, std::size_t crossed_split) const {
    while (!AffineTree::is_leaf(link)) {
      const auto split = static_cast<std::size_t>(link);
      const VectorView normal = tree.normals.row(split);
      double fixed_sum = 0.0;
      for (std::size_t j = 0; j < x.size(); ++j) fixed_sum += j == input ? 0.0 : normal[j] * x[j];
      if (normal[input] == 0) {
        link = fixed_sum <= tree.thresholds[split] ? tree.left[split] : tree.right[split];
        continue;
      }
      const double knot = (tree.thresholds[split] - fixed_sum) / normal[input];
      const AffineTree::Link below = normal[input] > 0 ? tree.left[split] : tree.right[split];
      const AffineTree::Link above = normal[input] > 0 ? tree.right[split] : tree.left[split];
      if (lo < knot && knot < hi) {
        trace_subtree(below, lo, knot, crossed_split);
        lo = knot;
        crossed_split = split;
      }
      link = knot <= lo ? above : below;
    }
    pieces.push_back({AffineTree::leaf_of(link), lo, hi, crossed_split});
  }
};

}  // namespace

void trace_line(const AffineTree& tree, VectorView x, std::size_t input, double lo, double hi,
                std::vector<LinePiece>& pieces) {
  pieces.clear();
  LineTracer{tree, x, input, pieces}.trace_subtree(tree.root(), lo, hi, 0);
}

}  // namespace difftree::detail
