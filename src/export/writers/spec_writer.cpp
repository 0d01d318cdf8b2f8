// Writes jax-ldt's version 1 spec; docs/spec.md describes the layout.

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "difftree/export.hpp"
#include "difftree/labels.hpp"
#include "difftree/limits.hpp"
#include "export/formulation/model_components.hpp"
#include "geometry/leaf_selection.hpp"
#include "io/json.hpp"
#include "models/affine_tree.hpp"

namespace difftree {
namespace {

using detail::OrderedJson;
using Link = AffineTree::Link;

// A number takes up to 40 bytes with its brackets, and from_spec must be able to read the result.
constexpr std::size_t kMaxSpecValueCount = limits::kModelFileBytes / 50;

// The nodes in depth-first order, left child first.
std::vector<Link> list_nodes_depth_first(const AffineTree& tree) {
  std::vector<Link> order, pending{tree.root()};
  while (!pending.empty()) {
    const Link link = order.emplace_back(pending.back());
    pending.pop_back();
    if (AffineTree::is_leaf(link)) continue;
    pending.push_back(tree.right[static_cast<std::size_t>(link)]);
    pending.push_back(tree.left[static_cast<std::size_t>(link)]);
  }
  return order;
}

OrderedJson to_nested_lists(MatrixView values) {
  OrderedJson rows = OrderedJson::array();
  Vector row(values.cols());
  for (std::size_t i = 0; i < values.rows(); ++i) {
    values.copy_row(i, row);
    rows.push_back(row);
  }
  return rows;
}

// The bias, then one row per lifted column; zero for a split.
OrderedJson serialize_node_parameters(const AffineTree& tree, Link link) {
  const std::size_t p = tree.input_count(), m = tree.output_count();
  Matrix parameters(1 + p + tree.split_count(), m);
  for (std::size_t k = 0; k < m && AffineTree::is_leaf(link); ++k) {
    const std::size_t leaf = AffineTree::leaf_of(link);
    parameters(0, k) = tree.intercepts(leaf, k);
    for (std::size_t j = 0; j < p; ++j)
      parameters(1 + j, k) = detail::get_leaf_slope(tree, leaf, k)[j];
  }
  return to_nested_lists(parameters);
}

OrderedJson serialize_node_covariance(const AffineTree& tree, Link link) {
  if (!AffineTree::is_leaf(link)) return nullptr;
  const std::size_t m = tree.output_count();
  if (tree.covariances.empty()) return to_nested_lists(Matrix(m, m));
  return to_nested_lists(MatrixView(tree.covariances).slice_rows(AffineTree::leaf_of(link) * m, m));
}

OrderedJson serialize_tree(const AffineTree& tree, const Box& box, bool hardened) {
  const std::size_t p = tree.input_count(), splits = tree.split_count();
  const std::vector<Link> order = list_nodes_depth_first(tree);
  std::vector<std::int64_t> node_indices(order.size());
  const auto get_node_index = [&](Link link) -> std::int64_t& {
    return node_indices[AffineTree::is_leaf(link) ? splits + AffineTree::leaf_of(link)
                                                  : static_cast<std::size_t>(link)];
  };
  for (std::size_t node = 0; node < order.size(); ++node) {
    get_node_index(order[node]) = static_cast<std::int64_t>(node);
  }
  Matrix transform(p, p + splits);
  std::vector<std::size_t> raw_columns(p);
  for (std::size_t j = 0; j < p; ++j) {
    transform(j, j) = 1;
    raw_columns[j] = j;
  }
  OrderedJson nodes{{"node_count", order.size()}};
  OrderedJson extras{{"version", version()}, {"hardened", hardened}, {"bounds", {box.lo, box.hi}}};
  std::size_t column = p;
  for (const Link link : order) {
    const bool leaf = AffineTree::is_leaf(link);
    const auto split = static_cast<std::size_t>(link);
    nodes["is_leaf"].push_back(leaf);
    nodes["feature"].push_back(leaf ? -1 : static_cast<std::int64_t>(column));
    nodes["threshold"].push_back(leaf ? OrderedJson() : OrderedJson(tree.thresholds[split]));
    nodes["left"].push_back(leaf ? -1 : get_node_index(tree.left[split]));
    nodes["right"].push_back(leaf ? -1 : get_node_index(tree.right[split]));
    nodes["leaf_params"].push_back(serialize_node_parameters(tree, link));
    extras["leaf_index"].push_back(leaf ? tree.leaf_ids[AffineTree::leaf_of(link)] : -1);
    extras["leaf_cov"].push_back(serialize_node_covariance(tree, link));
    if (leaf) continue;
    for (std::size_t j = 0; j < p; ++j) transform(j, column) = tree.normals(split, j);
    ++column;
  }
  OrderedJson spec;
  spec["version"] = kSpecVersion;
  spec["kind"] = "hyperplane_tree";
  spec["n_features_in"] = p;
  spec["n_features_transformed"] = p + splits;
  spec["n_targets"] = tree.output_count();
  spec["transform_matrix"] = to_nested_lists(transform);
  spec["categorical_features"] = OrderedJson::array();
  spec["linear_features"] = raw_columns;
  spec["tree"] = std::move(nodes);
  spec["difftree"] = std::move(extras);
  return spec;
}

// The spec's columns are the features. This lets from_spec restore the inputs.
OrderedJson serialize_discrete_inputs(const InputSchema& inputs) {
  OrderedJson columns = OrderedJson::array();
  for (std::size_t j = 0; j < inputs.names.size(); ++j) {
    OrderedJson column{{"name", inputs.names[j]}};
    if (std::ranges::binary_search(inputs.integers, j)) column["integer"] = true;
    if (const CategoricalInput* categorical = find_categorical(inputs, j)) {
      for (const Label& label : categorical->levels) {
        std::visit([&](const auto& value) { column["levels"].push_back(value); }, label);
      }
    }
    columns.push_back(std::move(column));
  }
  return columns;
}

}  // namespace

Spec to_spec(const Model& original, const LeafOptions& input_options, const Control& control) {
  const Model model = expand_categories(original);
  LeafOptions options = input_options;
  options.bounds = expand_bounds(original, input_options.bounds);
  Matrix feature_rows;
  if (!original.inputs.categoricals.empty() && options.X.rows() > 0) {
    options.X = feature_rows = encode_features(original.inputs, options.X);
  }
  detail::require(!detail::has_bands(model),
                  "a C1 model has no spec: its leaves describe it only outside its bands");
  if (detail::is_network_only(model)) {
    throw WrongModelKind(
        "the spec needs a single regression tree, and this model is a network. Export it as LP, "
        "MPS or C, or fit a hardened tree (difftree fit --model tree)");
  }
  const AffineTree full_tree = detail::get_crisp_tree(model, "the spec");
  detail::require(model.outputs.link == OutputLink::identity, "the spec cannot state the {} link",
                  get_link_name(model.outputs.link));
  const detail::SearchSpace space = detail::resolve_space(model, options.bounds, Domain::box);
  detail::Monitor monitor(control);
  detail::LeafSelection leaves = detail::select_leaves(model, full_tree, space, options, monitor);
  const AffineTree tree = detail::collapse_tree(full_tree, leaves.kept);
  // In this layout every node has a row for every split.
  const std::size_t value_count = (2 * tree.split_count() + 1) *
                                  (1 + tree.input_count() + tree.split_count()) *
                                  tree.output_count();
  detail::require(value_count <= kMaxSpecValueCount,
                  "a spec of {} leaves would contain {} numbers, and the limit is {}; the other "
                  "exports have no such limit",
                  tree.leaf_count(), value_count, kMaxSpecValueCount);
  OrderedJson spec = serialize_tree(tree, space.box, model.is_crisp());
  if (!model.inputs.integers.empty()) {
    spec["difftree"]["inputs"] = serialize_discrete_inputs(original.inputs);
  }
  return {detail::dump_json(spec, 2), std::move(leaves.warnings)};
}

}  // namespace difftree
