#include "models/conversions.hpp"

#include <cmath>
#include <numeric>
#include <utility>

#include "base/names.hpp"
#include "base/vectors.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

void add_soft_leaf(const SoftTree& tree, std::size_t leaf, AffineTreeBuilder& builder) {
  const auto id = static_cast<std::int64_t>(leaf);
  if (!tree.leaf_logits.empty()) {
    builder.add_leaf({}, tree.leaf_logits.row(leaf), {}, id);
    return;
  }
  const std::size_t m = tree.leaf_mean.cols(), p = tree.leaf_slope.cols();
  const double alpha = std::exp(tree.log_alpha);
  Matrix covariance(m, m);
  for (std::size_t k = 0; k < m; ++k) {
    for (std::size_t j = 0; j < m; ++j) {
      covariance(k, j) =
          alpha * dot(tree.leaf_cholesky.row(leaf * m + k), tree.leaf_cholesky.row(leaf * m + j));
    }
  }
  builder.add_leaf(tree.leaf_slope.values().subspan(leaf * m * p, m * p), tree.leaf_mean.row(leaf),
                   covariance.values(), id);
}

void add_soft_subtree(const SoftTree& tree, std::size_t node, AffineTreeBuilder& builder) {
  if (node >= tree.split_count()) {
    add_soft_leaf(tree, node - tree.split_count(), builder);
  } else if (max_abs(tree.W.row(node)) == 0) {
    add_soft_subtree(tree, 2 * node + (tree.b[node] > 0 ? 2 : 1), builder);
  } else {
    builder.add_split(tree.W.row(node), -tree.b[node], static_cast<std::int64_t>(node));
    add_soft_subtree(tree, 2 * node + 1, builder);
    add_soft_subtree(tree, 2 * node + 2, builder);
  }
}

Model make_unnamed_model(ModelKind kind, std::size_t inputs, std::size_t outputs) {
  Model model;
  model.kind = kind;
  model.inputs.names = make_numbered_names("x", inputs);
  model.outputs.names = make_numbered_names("y", outputs);
  model.outputs.vector_target = outputs == 1;
  model.inputs.scaling = make_unit_scaling(inputs);
  model.outputs.scaling = make_unit_scaling(outputs);
  return model;
}

}  // namespace

Scaling make_unit_scaling(std::size_t columns) {
  return {Vector(columns, 0.0), Vector(columns, 1.0)};
}

double unstandardize_form(VectorSpan w, const Scaling& inputs) {
  for (std::size_t j = 0; j < w.size(); ++j) w[j] /= inputs.scale[j];
  return -dot(w, inputs.mean);
}

AffineTree to_user_units(AffineTree tree, const Scaling& inputs, const Scaling& outputs) {
  for (std::size_t s = 0; s < tree.split_count(); ++s) {
    tree.thresholds[s] -= unstandardize_form(tree.normals.row(s), inputs);
  }
  const std::size_t m = tree.output_count();
  for (std::size_t row = 0; row < tree.slopes.rows(); ++row) {
    const std::size_t k = row % m;
    double& intercept = tree.intercepts(row / m, k);
    intercept += unstandardize_form(tree.slopes.row(row), inputs);
    intercept = intercept * outputs.scale[k] + outputs.mean[k];
    scale(tree.slopes.row(row), outputs.scale[k]);
    for (std::size_t j = 0; j < tree.covariances.cols(); ++j) {
      tree.covariances(row, j) *= outputs.scale[k] * outputs.scale[j];
    }
  }
  return tree;
}

ReluNetwork to_user_units(ReluNetwork network, const Scaling& inputs, const Scaling& outputs) {
  const auto read_user_inputs = [&](ReluNetwork::Layer& layer) {
    if (layer.first_source != 0) return;
    for (std::size_t unit = 0; unit < layer.units(); ++unit) {
      layer.bias[unit] +=
          unstandardize_form(layer.weights.row(unit).first(network.input_count), inputs);
    }
  };
  for (ReluNetwork::Layer& layer : network.hidden) read_user_inputs(layer);
  read_user_inputs(network.output);
  for (std::size_t k = 0; k < network.output_count(); ++k) {
    scale(network.output.weights.row(k), outputs.scale[k]);
    network.output.bias[k] = network.output.bias[k] * outputs.scale[k] + outputs.mean[k];
  }
  return network;
}

AffineTree to_affine_tree(const SoftTree& tree, const Scaling& inputs, const Scaling& outputs) {
  const bool classifier = !tree.leaf_logits.empty();
  const std::size_t m = classifier ? tree.leaf_logits.cols() : tree.leaf_mean.cols();
  AffineTreeBuilder builder(inputs.mean.size(), m);
  add_soft_subtree(tree, 0, builder);
  return to_user_units(std::move(builder).finish(), inputs,
                       classifier ? make_unit_scaling(m) : outputs);
}

Model make_imported_model(AffineTree tree) {
  Model model = make_unnamed_model(ModelKind::affine_tree, tree.input_count(), tree.output_count());
  model.function = CrispTree{std::move(tree)};
  return model;
}

Model make_imported_model(ReluNetwork network) {
  Model model = make_unnamed_model(ModelKind::network, network.input_count, network.output_count());
  model.function = std::move(network);
  return model;
}

}  // namespace difftree::detail
