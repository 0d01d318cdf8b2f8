#include "inference/crisp_block.hpp"

#include <algorithm>

#include "models/affine_tree.hpp"
#include "models/conversions.hpp"

namespace difftree::detail {
namespace {

// Empty if any split is oblique. Omitting the zero weights does not change the sum for a finite
// row.
std::vector<AxisSplit> find_axis_splits(const AffineTree& tree) {
  std::vector<AxisSplit> axes(tree.split_count(), AxisSplit{0, 0.0});
  for (std::size_t s = 0; s < axes.size(); ++s) {
    for (std::size_t j = 0; j < tree.input_count(); ++j) {
      if (tree.normals(s, j) == 0) continue;
      if (axes[s].weight != 0) return {};
      axes[s] = {j, tree.normals(s, j)};
    }
  }
  return axes;
}

}  // namespace

CrispTrees::CrispTrees(const Model& model, bool enabled, std::size_t rows) {
  if (!enabled) return;
  if (const AffineTree* tree = model.get_tree()) {
    trees_ = {tree, 1};
    if (rows < tree->leaf_count()) return;
    axes_ = find_axis_splits(*tree);
    constant_leaves_ = max_abs(tree->slopes.values()) == 0;
    return;
  }
  for (const SoftTree& tree : model.get_soft_trees()) {
    converted_.push_back(to_affine_tree(tree, model.inputs.scaling, model.outputs.scaling));
  }
  trees_ = converted_;
}

void CrispTrees::route(std::size_t member, const RowBlockVector* x, LeafIndexBlock& leaves) const {
  const AffineTree& tree = trees_[member];
  kernels_.route({tree.normals.data(), tree.thresholds.data(), tree.left.data(), tree.right.data(),
                  tree.input_count(), tree.root(), axes_.empty() ? nullptr : axes_.data()},
                 x, leaves.data());
}

void CrispTrees::evaluate_leaves(std::size_t member, const LeafIndexBlock& leaves,
                                 std::size_t output, const RowBlockVector* x,
                                 RowBlockVector& out) const {
  const AffineTree& tree = trees_[member];
  LeafIndexBlock rows;
  for (std::size_t r = 0; r < kBlockRows; ++r) rows[r] = leaves[r] * tree.output_count() + output;
  if (constant_leaves_) {
    out = {};
  } else {
    kernels_.dot_selected_rows(tree.slopes.data(), tree.input_count(), rows.data(), x, out);
  }
  for (std::size_t r = 0; r < kBlockRows; ++r) out.at[r] += tree.intercepts.data()[rows[r]];
}

NetworkBlock::NetworkBlock(const ReluNetwork& network)
    : network_(network),
      values_(network.input_count + network.hidden_units()),
      preactivations_(network.hidden_units()),
      outputs_(network.output_count()) {}

const RowBlockVector* NetworkBlock::evaluate(const RowBlockVector* x) {
  const auto compute_preactivations = [&](const ReluNetwork::Layer& layer, RowBlockVector* out) {
    kernels_.apply_affine(view_row_major(layer.weights), layer.bias.data(), 1,
                          &values_[layer.first_source], out);
  };
  const std::size_t p = network_.input_count;
  std::copy_n(x, p, values_.data());
  std::size_t first = 0;
  for (const ReluNetwork::Layer& layer : network_.hidden) {
    compute_preactivations(layer, &preactivations_[first]);
    kernels_.apply_hinge(&preactivations_[first],
                         layer.bands.empty() ? nullptr : layer.bands.data(), layer.units(),
                         &values_[p + first]);
    first += layer.units();
  }
  compute_preactivations(network_.output, outputs_.data());
  return outputs_.data();
}

const RowBlockVector* NetworkBlock::compute_gradient(std::size_t output) {
  adjoints_.assign(values_.size(), RowBlockVector{});
  const VectorView last_weights = network_.output.weights.row(output);
  for (std::size_t s = 0; s < last_weights.size(); ++s) {
    std::ranges::fill(adjoints_[network_.output.first_source + s].at, last_weights[s]);
  }
  std::size_t first = preactivations_.size();
  for (auto layer = network_.hidden.rbegin(); layer != network_.hidden.rend(); ++layer) {
    first -= layer->units();
    RowBlockVector* units = &adjoints_[network_.input_count + first];
    kernels_.scale_by_hinge_slope(&preactivations_[first],
                                  layer->bands.empty() ? nullptr : layer->bands.data(),
                                  layer->units(), units);
    kernels_.add_linear(transpose(view_row_major(layer->weights)), units,
                        &adjoints_[layer->first_source]);
  }
  return adjoints_.data();
}

CrispBlock::CrispBlock(const Model& model, const CrispTrees& trees)
    : model_(model),
      trees_(trees),
      network_outputs_(model.get_network_outputs()),
      leaves_(std::max<std::size_t>(trees.all().size(), 1)) {
  if (model.get_network()) network_.emplace(*model.get_network());
}

std::optional<std::size_t> CrispBlock::find_network_output(std::size_t output) const {
  const auto found = std::ranges::lower_bound(network_outputs_, static_cast<std::int64_t>(output));
  if (found == network_outputs_.end() || *found != static_cast<std::int64_t>(output))
    return std::nullopt;
  return static_cast<std::size_t>(found - network_outputs_.begin());
}

void CrispBlock::evaluate(std::size_t member, const RowBlockVector* x, RowBlockVector* means) {
  if (!trees_.all().empty()) trees_.route(member, x, leaves_[member]);
  const RowBlockVector* from_network = network_ ? network_->evaluate(x) : nullptr;
  for (std::size_t k = 0; k < model_.output_count(); ++k) {
    if (const auto network_index = find_network_output(k);
        network_index && from_network != nullptr) {
      means[k] = from_network[*network_index];
    } else {
      trees_.evaluate_leaves(member, leaves_[member], k, x, means[k]);
    }
  }
}

void CrispBlock::add_gradient(std::size_t member, std::size_t output, const RowBlockVector& factor,
                              RowBlockVector* gradient) {
  const std::size_t p = model_.inputs.feature_count();
  if (const auto network_index = find_network_output(output)) {
    const RowBlockVector* slopes = network_->compute_gradient(*network_index);
    for (std::size_t j = 0; j < p; ++j) {
      for (std::size_t r = 0; r < kBlockRows; ++r) {
        gradient[j].at[r] += factor.at[r] * slopes[j].at[r];
      }
    }
    return;
  }
  for (std::size_t r = 0; r < kBlockRows; ++r) {
    const VectorView slope = get_leaf_slope(trees_.all()[member], leaves_[member][r], output);
    for (std::size_t j = 0; j < p; ++j) gradient[j].at[r] += factor.at[r] * slope[j];
  }
}

}  // namespace difftree::detail
