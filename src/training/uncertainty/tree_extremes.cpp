#include "training/uncertainty/tree_extremes.hpp"

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

// Keeps an optimum inside its leaf despite round-off, as a fraction of a split's range in the box.
constexpr double kExtremeSplitMargin = 1e-7;

}  // namespace

TreeExtremeSearch::TreeExtremeSearch(const AffineTree& tree, const BoxCoordinates& coordinates,
                                     std::size_t output_count)
    : tree_(tree),
      coordinates_(coordinates),
      paths_(tree),
      splits_(coordinates.encode_half_spaces({tree.normals, tree.thresholds})),
      box_center_(coordinates.decode_points(Matrix(1, coordinates.dimension()))),
      optima_(2 * output_count, std::vector<LeafOptimum>(tree.leaf_count())) {}

void TreeExtremeSearch::solve_leaf(LinearProgram& polytope, std::size_t leaf, std::size_t first,
                                   std::size_t end) {
  const std::size_t row_count = polytope.row_count();
  for (const auto& [split, left] : paths_.get_leaf_path(leaf)) {
    const VectorView normal = splits_.G.row(split);
    double margin = 0.0;
    for (const double entry : normal) margin += kExtremeSplitMargin * std::abs(entry);
    polytope.add_row(normal, left ? -kInfinity : splits_.h[split] + margin,
                     left ? splits_.h[split] - margin : kInfinity);
  }
  for (std::size_t extreme = first; extreme < end; ++extreme) {
    const std::size_t output = extreme / 2;
    const double sign = get_extreme_sign(extreme);
    Vector objective = coordinates_.widths();
    for (std::size_t j = 0; j < objective.size(); ++j) {
      objective[j] *= sign * get_leaf_slope(tree_, leaf, output)[coordinates_.inputs()[j]];
    }
    if (polytope.maximize(objective) == LpStatus::infeasible) {
      for (std::vector<LeafOptimum>& optima : optima_) optima[leaf] = {};
      break;
    }
    optima_[extreme][leaf] = {
        polytope.value() + sign * evaluate_leaf(tree_, leaf, output, box_center_.row(0)),
        to_vector(polytope.point()), row_count};
  }
  polytope.truncate_rows(row_count);
}

Matrix TreeExtremeSearch::find_extremes(LinearProgram& polytope,
                                        const std::function<bool(VectorView)>& contains,
                                        VectorView fallback) {
  for (std::size_t leaf = 0; leaf < tree_.leaf_count() && !is_initialized_; ++leaf) {
    solve_leaf(polytope, leaf, 0, optima_.size());
  }
  is_initialized_ = true;
  Matrix extremes;
  while (extremes.rows() < optima_.size()) {
    const std::size_t extreme = extremes.rows();
    const auto best = std::ranges::max_element(optima_[extreme], {}, &LeafOptimum::value);
    if (best->point.empty()) {
      extremes.append_row(fallback);
    } else if (best->row_count == polytope.row_count() || contains(best->point)) {
      extremes.append_row(best->point);
    } else {
      solve_leaf(polytope, best - optima_[extreme].begin(), extreme, extreme + 1);
    }
  }
  return extremes;
}

}  // namespace difftree::detail
