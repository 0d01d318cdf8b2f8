#include "training/hardening/crisp_function.hpp"

#include <algorithm>
#include <utility>

#include "base/vectors.hpp"
#include "models/affine_tree.hpp"
#include "models/relu_network.hpp"
#include "training/network/hinge_fitter.hpp"
#include "training/oblique_tree/leaf_fitting.hpp"

namespace difftree::detail::hardening {
namespace {

// Overwrites the outputs of `hinges` in one leaf model, given the hinges that are active there.
void expand_hinges(const HingeForm& hinges, const std::vector<bool>& is_active, Matrix& slopes,
                   Vector& intercepts) {
  const std::size_t q = slopes.cols();
  for (std::size_t c = 0; c < hinges.outputs.size(); ++c) {
    const auto k = static_cast<std::size_t>(hinges.outputs[c]);
    intercepts[k] = hinges.coef(0, c);
    for (std::size_t j = 0; j < q; ++j) slopes(k, j) = hinges.coef(1 + j, c);
    for (std::size_t level = 0; level < is_active.size(); ++level) {
      if (!is_active[level]) continue;
      intercepts[k] += hinges.coef(1 + q + level, c) * hinges.b[level];
      add_scaled(slopes.row(k), hinges.coef(1 + q + level, c), hinges.W.row(level));
    }
  }
}

}  // namespace

Matrix compute_residuals(const CrispFunction& function, const ScaledRows& rows) {
  Matrix residuals = crisp::compute_tree_residuals(function.tree, rows);
  if (!function.hinges || function.hinges->eps.empty()) return residuals;
  const ReluNetwork network = to_network(*function.hinges);
  NetworkEvaluator evaluator(network);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const VectorView values = evaluator.evaluate(rows.X.row(i));
    for (std::size_t c = 0; c < values.size(); ++c) {
      const auto k = static_cast<std::size_t>(function.hinges->outputs[c]);
      residuals(i, k) = rows.y(i, k) - values[c];
    }
  }
  return residuals;
}

double compute_loss(const CrispFunction& function, const ScaledRows& rows) {
  const Matrix residuals = compute_residuals(function, rows);
  double loss = function.continuity_penalty;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    loss += rows.get_weight(i) * dot(residuals.row(i), residuals.row(i));
  }
  return loss;
}

CrispFunction build_tied_tree(const Matrix& planes, const AffineTree& leaf_source,
                              std::optional<HingeForm> hinges) {
  const std::size_t q = leaf_source.input_count(), m = leaf_source.output_count();
  AffineTreeBuilder builder(q, m);
  std::vector<bool> goes_right(planes.rows());
  const auto add_subtree = [&](const auto& self, std::size_t level, AffineTree::Link link) -> void {
    while (level < planes.rows() && max_abs(planes.row(level).subspan(1)) == 0) ++level;
    if (level == planes.rows()) {
      const std::size_t leaf = AffineTree::leaf_of(link);
      Matrix slopes = MatrixView(leaf_source.slopes).slice_rows(leaf * m, m).copy();
      Vector intercepts = to_vector(leaf_source.intercepts.row(leaf));
      if (hinges) expand_hinges(*hinges, goes_right, slopes, intercepts);
      builder.add_leaf(slopes.values(), intercepts);
      return;
    }
    builder.add_split(planes.row(level).subspan(1), -planes(level, 0), std::int64_t(level));
    const auto split = static_cast<std::size_t>(link);
    const bool source_splits =
        !AffineTree::is_leaf(link) && std::cmp_equal(leaf_source.split_ids[split], level);
    goes_right[level] = false;
    self(self, level + 1, source_splits ? leaf_source.left[split] : link);
    goes_right[level] = true;
    self(self, level + 1, source_splits ? leaf_source.right[split] : link);
  };
  add_subtree(add_subtree, 0, leaf_source.root());
  return {std::move(builder).finish(), true, std::move(hinges)};
}

Matrix get_level_planes(const AffineTree& tree, std::size_t depth) {
  Matrix planes(depth, 1 + tree.input_count());
  for (std::size_t level = 0; level < depth; ++level) planes(level, 0) = kClosedGateOffset;
  for (std::size_t split = 0; split < tree.split_count(); ++split) {
    const VectorSpan plane = planes.row(static_cast<std::size_t>(tree.split_ids[split]));
    plane[0] = -tree.thresholds[split];
    std::ranges::copy(tree.normals.row(split), plane.begin() + 1);
  }
  return planes;
}

}  // namespace difftree::detail::hardening
