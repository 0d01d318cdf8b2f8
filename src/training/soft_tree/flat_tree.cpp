#include "training/soft_tree/flat_tree.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "linalg/cholesky.hpp"
#include "linalg/products.hpp"
#include "training/data/standardization.hpp"

namespace difftree::detail {
namespace {

std::size_t round_up_to_lanes(std::size_t count) {
  return (count + kMaxLanes - 1) / kMaxLanes * kMaxLanes;
}

std::size_t get_level(std::size_t node) { return std::bit_width(node + 1) - 1; }

void flatten_covariance(const SoftTree& tree, std::size_t leaf, FlatTree& flat) {
  const std::size_t m = flat.layout.outputs;
  const Matrix factor = MatrixView(tree.leaf_cholesky).slice_rows(leaf * m, m).copy();
  const Matrix whitening = invert_transposed(factor);
  for (std::size_t k = 0; k < m; ++k) {
    flat.values[flat.get_spread_index(k, leaf)] = std::log(factor(k, k)) + tree.log_alpha / 2;
    for (std::size_t j = 0; j < k; ++j) {
      flat.values[flat.get_mixing_index(k, j, leaf)] = whitening(j, k) * factor(k, k);
    }
  }
}

void unflatten_covariance(const FlatTree& flat, std::size_t leaf, SoftTree& tree) {
  const std::size_t m = flat.layout.outputs;
  Matrix mixing = identity(m);
  for (std::size_t k = 0; k < m; ++k) {
    for (std::size_t j = 0; j < k; ++j)
      mixing(k, j) = flat.values[flat.get_mixing_index(k, j, leaf)];
  }
  const Matrix unmixing = invert_transposed(mixing);
  for (std::size_t j = 0; j < m; ++j) {
    const double spread =
        std::exp(flat.values[flat.get_spread_index(j, leaf)] - tree.log_alpha / 2);
    for (std::size_t k = j; k < m; ++k)
      tree.leaf_cholesky(leaf * m + k, j) = unmixing(j, k) * spread;
  }
}

}  // namespace

SoftLayout make_soft_layout(const Model& model, int depth, bool tied) {
  SoftLayout layout;
  layout.depth = static_cast<std::size_t>(depth);
  layout.inputs = find_varying_inputs(model).size();
  layout.categorical = model.is_classifier();
  layout.outputs = layout.categorical ? model.outputs.classes.size() : model.output_count();
  layout.tied = tied;
  layout.affine = std::count(model.get_soft_ensemble().affine_outputs.begin(),
                             model.get_soft_ensemble().affine_outputs.end(), true) > 0;

  const std::size_t m = layout.outputs, leaves = std::size_t{1} << depth;
  const std::size_t gaussians = layout.categorical ? 0 : leaves;
  layout.leaves = leaves;
  layout.splits = tied ? layout.depth : leaves - 1;
  layout.leaf_row = layout.affine ? layout.splits : round_up_to_lanes(layout.splits);
  layout.spread_row = round_up_to_lanes(layout.leaf_row + m * leaves);
  layout.sloped_rows = layout.affine ? layout.spread_row : layout.leaf_row;
  layout.mixing_row = layout.spread_row + m * gaussians;
  layout.offsets = round_up_to_lanes(layout.mixing_row + m * (m - 1) / 2 * gaussians);
  layout.size = layout.offsets + layout.inputs * layout.sloped_rows + kMaxLanes;
  return layout;
}

FlatTree flatten(const SoftTree& tree, const Model& model) {
  FlatTree flat(make_soft_layout(model, tree.depth, tree.tied));
  const std::vector<std::size_t> inputs = find_varying_inputs(model);
  const std::size_t m = flat.layout.outputs;
  const auto set_slopes = [&](std::size_t offset, VectorView slopes) {
    for (std::size_t c = 0; c < inputs.size(); ++c) {
      flat.values[flat.get_slope_index(offset, c)] = slopes[inputs[c]];
    }
  };
  for (std::size_t level = 0; level < flat.layout.depth; ++level) {
    flat.gammas[level] = std::exp(tree.log_gamma[level]);
  }
  for (std::size_t node = 0; node < tree.split_count(); ++node) {
    const std::size_t offset = flat.get_split_index(get_level(node), node);
    flat.values[offset] = tree.b[node];
    set_slopes(offset, tree.W.row(node));
  }
  const Matrix& leaf_values = flat.layout.categorical ? tree.leaf_logits : tree.leaf_mean;
  for (std::size_t l = 0; l < tree.leaf_count(); ++l) {
    for (std::size_t k = 0; k < m; ++k) {
      flat.values[flat.get_leaf_index(k, l)] = leaf_values(l, k);
      if (flat.layout.affine) set_slopes(flat.get_leaf_index(k, l), tree.leaf_slope.row(l * m + k));
    }
    if (!flat.layout.categorical) flatten_covariance(tree, l, flat);
  }
  return flat;
}

SoftTree unflatten(const FlatTree& flat, const Model& model, double log_alpha) {
  const SoftLayout& layout = flat.layout;
  const std::vector<std::size_t> inputs = find_varying_inputs(model);
  const std::size_t p = model.input_count(), m = layout.outputs, leaves = layout.leaves;
  const auto get_slopes = [&](std::size_t offset, VectorSpan slopes) {
    for (std::size_t c = 0; c < inputs.size(); ++c) {
      slopes[inputs[c]] = flat.values[flat.get_slope_index(offset, c)];
    }
  };
  SoftTree tree;
  tree.depth = static_cast<int>(layout.depth);
  tree.tied = layout.tied;
  for (const double gamma : flat.gammas) tree.log_gamma.push_back(std::log(gamma));
  tree.W = Matrix(leaves - 1, p);
  for (std::size_t node = 0; node + 1 < leaves; ++node) {
    const std::size_t offset = flat.get_split_index(get_level(node), node);
    tree.b.push_back(flat.values[offset]);
    get_slopes(offset, tree.W.row(node));
  }
  Matrix& leaf_values = layout.categorical ? tree.leaf_logits : tree.leaf_mean;
  leaf_values = Matrix(leaves, m);
  if (!layout.categorical) {
    tree.log_alpha = log_alpha;
    tree.leaf_slope = Matrix(leaves * m, p);
    tree.leaf_cholesky = Matrix(leaves * m, m);
  }
  for (std::size_t l = 0; l < leaves; ++l) {
    for (std::size_t k = 0; k < m; ++k) {
      leaf_values(l, k) = flat.values[flat.get_leaf_index(k, l)];
      if (layout.affine) get_slopes(flat.get_leaf_index(k, l), tree.leaf_slope.row(l * m + k));
    }
    if (!layout.categorical) unflatten_covariance(flat, l, tree);
  }
  return tree;
}

}  // namespace difftree::detail
