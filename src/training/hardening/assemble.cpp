#include "training/hardening/assemble.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "difftree/limits.hpp"
#include "models/affine_tree.hpp"
#include "models/conversions.hpp"
#include "training/network/hinge_fitter.hpp"

namespace difftree::detail::hardening {
namespace {

// The root mean square of W . x + b over a split's rows. With the default steepness, about 1% of
// the rows then fall in the transition of each gate.
constexpr double kPreactivationScale = 2.0;

// The complete tree of `depth` levels with the same crisp routing. A node without a split sends
// every point left. `source_leaves` receives the leaf index in `function.tree` for each leaf.
SoftTree convert_to_soft_tree(const CrispFunction& function, const LeafNoise& noise, int depth,
                              std::vector<std::size_t>& source_leaves) {
  const AffineTree& source = function.tree;
  const std::size_t q = source.input_count(), m = source.output_count();
  SoftTree tree{.depth = depth, .tied = function.tied, .leaf_slope = Matrix(0, q)};
  tree.W = Matrix(tree.split_count(), q);
  tree.b.assign(tree.split_count(), kClosedGateOffset);
  const auto copy_subtree = [&](const auto& self, AffineTree::Link link, std::size_t node) -> void {
    if (node >= tree.split_count()) {
      const std::size_t leaf = source_leaves.emplace_back(AffineTree::leaf_of(link));
      tree.leaf_mean.append_row(source.intercepts.row(leaf));
      for (std::size_t k = 0; k < m; ++k) {
        tree.leaf_slope.append_row(get_leaf_slope(source, leaf, k));
        tree.leaf_cholesky.append_row(noise.cholesky_factors.row(leaf * m + k));
      }
      return;
    }
    const auto split = static_cast<std::size_t>(link);
    const bool has_split =
        !AffineTree::is_leaf(link) &&
        (!tree.tied || std::cmp_equal(source.split_ids[split], std::bit_width(node + 1) - 1));
    if (has_split) {
      std::ranges::copy(source.normals.row(split), tree.W.row(node).begin());
      tree.b[node] = -source.thresholds[split];
    }
    self(self, has_split ? source.left[split] : link, 2 * node + 1);
    self(self, has_split ? source.right[split] : link, 2 * node + 2);
  };
  copy_subtree(copy_subtree, source.root(), 0);
  return tree;
}

HingeForm restore_constant_hinge_inputs(HingeForm form, const Model& model) {
  form.W = restore_constant_inputs(form.W, model);
  const MatrixView terms = MatrixView(form.coef).slice_rows(1, form.coef.rows() - 1);
  const Matrix by_output = restore_constant_inputs(terms.transposed().copy(), model);
  Matrix coefficients(1 + by_output.cols(), form.outputs.size());
  for (std::size_t c = 0; c < coefficients.cols(); ++c) {
    coefficients(0, c) = form.coef(0, c);
    for (std::size_t t = 0; t < by_output.cols(); ++t) coefficients(1 + t, c) = by_output(c, t);
  }
  form.coef = std::move(coefficients);
  return form;
}

PartialNetwork build_hinge_network(const HingeForm& form, const Model& model) {
  Scaling outputs;
  for (const std::int64_t k : form.outputs) {
    outputs.mean.push_back(model.outputs.scaling.mean[static_cast<std::size_t>(k)]);
    outputs.scale.push_back(model.outputs.scaling.scale[static_cast<std::size_t>(k)]);
  }
  return {to_user_units(to_network(form), model.inputs.scaling, outputs), form.outputs};
}

}  // namespace

void normalize_splits(CrispFunction& function, const ScaledRows& rows) {
  AffineTree& tree = function.tree;
  // The splits of one tied level are pooled.
  const auto get_group = [&](std::size_t split) {
    return function.tied ? static_cast<std::size_t>(tree.split_ids[split]) : split;
  };
  Vector sums(tree.split_count() + limits::kSoftDepth), counts(sums.size()),
      factors(sums.size(), 1);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (AffineTree::Link link = tree.root(); !AffineTree::is_leaf(link);) {
      const auto split = static_cast<std::size_t>(link);
      const double value = dot(tree.normals.row(split), rows.X.row(i)) - tree.thresholds[split];
      sums[get_group(split)] += square(value);
      counts[get_group(split)] += 1;
      link = value <= 0 ? tree.left[split] : tree.right[split];
    }
  }
  for (std::size_t split = 0; split < tree.split_count(); ++split) {
    const std::size_t group = get_group(split);
    const double length = norm(tree.normals.row(split));
    const double spread = std::sqrt(sums[group] / std::max(counts[group], 1.0));
    factors[group] = kPreactivationScale / std::clamp(spread, 1e-3 * length, length);
    scale(tree.normals.row(split), factors[group]);
    tree.thresholds[split] *= factors[group];
  }
  if (!function.hinges) return;
  HingeForm& hinges = *function.hinges;
  for (std::size_t level = 0; level < hinges.b.size(); ++level) {
    scale(hinges.W.row(level), factors[level]);
    hinges.b[level] *= factors[level];
    if (!hinges.eps.empty()) scale(hinges.eps.row(level), factors[level]);
    scale(hinges.coef.row(1 + hinges.W.cols() + level), 1 / factors[level]);
  }
}

Model assemble_model(const Model& base, const CrispFunction& function, const LeafNoise& noise,
                     double alpha, double gamma) {
  Model model = base;
  model.report.hinge_form.reset();
  model.report.hardening.reset();
  model.report.held_out.reset();
  model.report.constraints.reset();
  model.report.findings.nonempty_leaf_count.reset();

  std::vector<std::size_t> source_leaves;
  SoftTree tree =
      convert_to_soft_tree(function, noise, base.get_soft_trees().front().depth, source_leaves);
  tree.W = restore_constant_inputs(tree.W, model);
  tree.leaf_slope = restore_constant_inputs(tree.leaf_slope, model);
  tree.log_alpha = std::log(alpha);
  tree.log_gamma.assign(static_cast<std::size_t>(tree.depth), std::log(gamma));
  HardenedTree hardened{
      {.trees = {tree}, .affine_outputs = base.get_soft_ensemble().affine_outputs},
      {to_affine_tree(tree, model.inputs.scaling, model.outputs.scaling)}};
  for (const std::int64_t id : hardened.crisp.tree.leaf_ids) {
    hardened.crisp.tree.leaf_rows.push_back(
        noise.row_counts[source_leaves[static_cast<std::size_t>(id)]]);
  }
  if (function.hinges) {
    model.report.hinge_form = restore_constant_hinge_inputs(*function.hinges, model);
    hardened.hinges = build_hinge_network(*model.report.hinge_form, model);
  }
  model.function = std::move(hardened);
  return model;
}

}  // namespace difftree::detail::hardening
