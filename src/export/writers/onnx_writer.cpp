// Writes a crisp model as an ONNX graph. Trees are traversed one level at a time with Gather, as
// the tree operators of ai.onnx.ml have no oblique splits or linear leaves.

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "base/vectors.hpp"
#include "difftree/export.hpp"
#include "difftree/features.hpp"
#include "export/formulation/model_components.hpp"
#include "export/writers/onnx_graph.hpp"
#include "io/json.hpp"
#include "models/relu_network.hpp"
#include "models/tree_ensemble.hpp"

namespace difftree {
namespace {

using detail::OnnxGraphWriter;
using detail::OnnxType;
using OnnxIndices = std::vector<std::int64_t>;

std::int64_t to_onnx_index(std::size_t index) { return static_cast<std::int64_t>(index); }

std::string cast_tensor(const std::string& tensor, OnnxType type, OnnxGraphWriter& graph) {
  return graph.add_node("Cast", {tensor}, {{"to", static_cast<std::int64_t>(type)}});
}

std::string join_columns(const std::vector<std::string>& tensors, OnnxGraphWriter& graph) {
  return tensors.size() == 1 ? tensors[0] : graph.add_node("Concat", tensors, {{"axis", 1}});
}

std::string select_columns(const std::string& tensor, const OnnxIndices& columns,
                           OnnxGraphWriter& graph) {
  return graph.add_node("Gather", {tensor, graph.add_integers(columns)}, {{"axis", 1}});
}

std::string sum_last_axis(const std::string& tensor, OnnxGraphWriter& graph) {
  return graph.add_node("ReduceSum", {tensor, graph.add_integers({-1})}, {{"keepdims", 0}});
}

// Returns the indicators (rows, levels). An unknown label makes a Gather fail.
std::string add_categorical_input(const std::string& name, const std::vector<Label>& levels,
                                  OnnxGraphWriter& graph) {
  OnnxIndices indices(levels.size());
  std::iota(indices.begin(), indices.end(), 0);
  const auto is_text = [](const Label& label) {
    return std::holds_alternative<std::string>(label);
  };
  std::string is_level;
  if (std::ranges::any_of(levels, is_text)) {
    std::vector<std::string> labels(levels.size());
    std::ranges::transform(levels, labels.begin(), format_label);
    const std::string index = graph.add_node(
        "LabelEncoder", {graph.add_input(name, OnnxType::string, 1)},
        {{"keys_strings", labels}, {"values_int64s", indices}, {"default_int64", -1}});
    is_level = graph.add_node("Equal", {index, graph.add_integers(indices)});
  } else {
    Vector numbers;
    for (const Label& label : levels) {
      numbers.push_back(
          std::visit(Overloaded{[](const std::string&) { return 0.0; },
                                [](auto value) { return static_cast<double>(value); }},
                     label));
    }
    is_level = graph.add_node(
        "Equal", {graph.add_input(name, OnnxType::float64, 1), graph.add_reals(numbers)});
  }
  const std::string indicators = cast_tensor(is_level, OnnxType::float64, graph);
  const std::string match_count =
      graph.add_node("ReduceSum", {indicators, graph.add_integers({1})});
  const std::string mismatch = graph.add_node("Sub", {graph.add_scalar(1), match_count});
  const std::string one = graph.add_node(
      "Gather", {graph.add_reals(Vector{1}), cast_tensor(mismatch, OnnxType::int64, graph)});
  return graph.add_node("Mul", {indicators, one});
}

// Returns the features (rows, features).
std::string add_onnx_inputs(const InputSchema& inputs, OnnxGraphWriter& graph) {
  if (inputs.categoricals.empty())
    return graph.add_input("X", OnnxType::float64, inputs.names.size());
  std::vector<std::string> columns;
  for (std::size_t j = 0; j < inputs.names.size(); ++j) {
    const CategoricalInput* categorical = find_categorical(inputs, j);
    columns.push_back(categorical != nullptr
                          ? add_categorical_input(inputs.names[j], categorical->levels, graph)
                          : graph.add_input(inputs.names[j], OnnxType::float64, 1));
  }
  return join_columns(columns, graph);
}

// With t = h + e clipped to [0, 2 e], a unit is max(0, h - e) + t^2 / (4 e).
std::string add_onnx_activation(const ReluNetwork::Layer& layer, const std::string& preactivation,
                                OnnxGraphWriter& graph) {
  if (std::ranges::all_of(layer.bands, [](double band) { return band == 0; })) {
    return graph.add_node("Relu", {preactivation});
  }
  Vector widths, factors;
  for (const double band : layer.bands) {
    widths.push_back(2 * band);
    factors.push_back(band > 0 ? 1 / (4 * band) : 0);
  }
  const std::string bands = graph.add_reals(layer.bands);
  const std::string shifted =
      graph.add_node("Relu", {graph.add_node("Add", {preactivation, bands})});
  const std::string clipped = graph.add_node("Min", {shifted, graph.add_reals(widths)});
  const std::string parabola =
      graph.add_node("Mul", {graph.add_node("Mul", {clipped, graph.add_reals(factors)}), clipped});
  return graph.add_node(
      "Add", {graph.add_node("Relu", {graph.add_node("Sub", {preactivation, bands})}), parabola});
}

std::string add_onnx_network(const ReluNetwork& network, const std::string& features,
                             OnnxGraphWriter& graph) {
  std::vector<std::string> blocks{features};
  std::vector<std::size_t> block_starts{0, network.input_count};
  const auto add_preactivation = [&](const ReluNetwork::Layer& layer) {
    const auto start =
        std::ranges::upper_bound(block_starts.begin(), block_starts.end() - 1, layer.first_source) -
        1;
    std::string sources =
        join_columns({blocks.begin() + (start - block_starts.begin()), blocks.end()}, graph);
    if (*start != layer.first_source) {
      OnnxIndices columns(layer.weights.cols());
      std::iota(columns.begin(), columns.end(), to_onnx_index(layer.first_source - *start));
      sources = select_columns(sources, columns, graph);
    }
    const std::string weights = graph.add_matrix(MatrixView(layer.weights).transposed().copy());
    return graph.add_node(
        "Add", {graph.add_node("MatMul", {sources, weights}), graph.add_reals(layer.bias)});
  };
  for (const ReluNetwork::Layer& layer : network.hidden) {
    if (layer.units() == 0) continue;
    blocks.push_back(add_onnx_activation(layer, add_preactivation(layer), graph));
    block_starts.push_back(block_starts.back() + layer.units());
  }
  return add_preactivation(network.output);
}

// The nodes of some trees: all their splits, then all their leaves, each of which is its own child.
class OnnxNodeTable {
 public:
  OnnxNodeTable(std::size_t split_count, std::size_t leaf_count)
      : split_count_(split_count), thresholds_(split_count + leaf_count) {
    left_.resize(thresholds_.size());
    std::iota(left_.begin(), left_.end(), 0);
    right_ = left_;
  }

  // `tree` is an AffineTree or an AxisAlignedTree.
  void add_tree(const auto& tree) {
    const auto get_node = [&](AffineTree::Link link) {
      return to_onnx_index(AffineTree::is_leaf(link)
                               ? split_count_ + next_leaf_ + AffineTree::leaf_of(link)
                               : next_split_ + static_cast<std::size_t>(link));
    };
    roots_.push_back(get_node(tree.thresholds.empty() ? AffineTree::link_to_leaf(0) : 0));
    std::vector<std::size_t> depths(tree.split_count(), 1);
    for (std::size_t split = 0; split < tree.split_count(); ++split) {
      thresholds_[next_split_ + split] = tree.thresholds[split];
      left_[next_split_ + split] = get_node(tree.left[split]);
      right_[next_split_ + split] = get_node(tree.right[split]);
      depth_ = std::max(depth_, depths[split]);
      for (const AffineTree::Link child : {tree.left[split], tree.right[split]}) {
        if (!AffineTree::is_leaf(child))
          depths[static_cast<std::size_t>(child)] = depths[split] + 1;
      }
    }
    next_split_ += tree.split_count();
    next_leaf_ += tree.leaf_count();
  }

  // Returns the leaf of each row in each tree, (rows, trees). `add_split_values` maps the current
  // nodes to the values to compare with their thresholds, both of that shape.
  std::string add_traversal(const std::string& features, auto add_split_values,
                            OnnxGraphWriter& graph) const {
    const std::string row_count = graph.add_node("Shape", {features}, {{"end", 1}});
    const std::string shape =
        graph.add_node("Concat", {row_count, graph.add_integers({1})}, {{"axis", 0}});
    std::string nodes = graph.add_node("Expand", {graph.add_integers(roots_), shape});
    if (depth_ > 0) {
      const std::string thresholds = graph.add_reals(thresholds_);
      const std::string left = graph.add_integers(left_), right = graph.add_integers(right_);
      for (std::size_t level = 0; level < depth_; ++level) {
        const std::string goes_left = graph.add_node(
            "LessOrEqual",
            {add_split_values(nodes), graph.add_node("Gather", {thresholds, nodes})});
        nodes = graph.add_node("Where", {goes_left, graph.add_node("Gather", {left, nodes}),
                                         graph.add_node("Gather", {right, nodes})});
      }
    }
    return graph.add_node("Sub", {nodes, graph.add_integers({to_onnx_index(split_count_)})});
  }

 private:
  std::size_t split_count_;
  Vector thresholds_;
  OnnxIndices left_, right_, roots_;
  std::size_t next_split_ = 0, next_leaf_ = 0, depth_ = 0;
};

std::string add_onnx_tree(const AffineTree& tree, const std::string& features,
                          OnnxGraphWriter& graph) {
  const std::size_t p = tree.input_count(), m = tree.output_count();
  OnnxNodeTable table(tree.split_count(), tree.leaf_count());
  table.add_tree(tree);
  const std::string rows = graph.add_node("Unsqueeze", {features, graph.add_integers({1})});
  std::string normals;
  // CumSum adds in input order, as crisp routing does.
  const auto add_split_values = [&](const std::string& nodes) {
    if (normals.empty()) {
      Vector padded = detail::to_vector(tree.normals.values());
      padded.resize((tree.split_count() + tree.leaf_count()) * p);
      normals = graph.add_reals(padded, {padded.size() / p, p});
    }
    const std::string products =
        graph.add_node("Mul", {graph.add_node("Gather", {normals, nodes}), rows});
    const std::string sums = graph.add_node("CumSum", {products, graph.add_integers({2}, {})});
    return graph.add_node("Gather", {sums, graph.add_integers({-1}, {})}, {{"axis", 2}});
  };
  const std::string leaves = graph.add_node(
      "Squeeze", {table.add_traversal(features, add_split_values, graph), graph.add_integers({1})});
  const std::string slopes = graph.add_node(
      "Gather", {graph.add_reals(tree.slopes.values(), {tree.leaf_count(), m, p}), leaves});
  return graph.add_node("Add",
                        {sum_last_axis(graph.add_node("Mul", {slopes, rows}), graph),
                         graph.add_node("Gather", {graph.add_matrix(tree.intercepts), leaves})});
}

// Returns the sum of the linear terms of each leaf in `leaves` (rows, trees).
std::string add_onnx_leaf_terms(const TreeEnsemble& ensemble, const std::string& features,
                                const std::string& leaves, OnnxGraphWriter& graph) {
  std::vector<OnnxIndices> columns;  // Entry i has the feature of term i of each leaf.
  std::vector<Vector> coefficients;
  const std::size_t leaf_count = detail::count_ensemble_leaves(ensemble);
  std::size_t index = 0;
  for (const AxisAlignedTree& tree : ensemble.trees) {
    for (std::size_t leaf = 0; leaf < tree.leaf_count(); ++leaf, ++index) {
      const auto [first, last] = detail::get_term_range(tree, leaf);
      for (std::size_t term = first; term < last; ++term) {
        if (term - first == columns.size()) {
          columns.emplace_back(leaf_count);
          coefficients.emplace_back(leaf_count);
        }
        columns[term - first][index] = tree.term_features[term];
        coefficients[term - first][index] = tree.term_coefficients[term];
      }
    }
  }
  std::string sum = graph.add_scalar(0);
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const std::string values = graph.add_node(
        "GatherElements",
        {features, graph.add_node("Gather", {graph.add_integers(columns[i]), leaves})},
        {{"axis", 1}});
    const std::string factors =
        graph.add_node("Gather", {graph.add_reals(coefficients[i]), leaves});
    sum = graph.add_node("Add", {sum, graph.add_node("Mul", {factors, values})});
  }
  return sum;
}

// A categorical split, whose threshold is 0, reads an extra column that is -1 for its left levels
// and 1 for the others.
std::string add_onnx_ensemble(const TreeEnsemble& ensemble, const InputSchema& inputs,
                              const std::string& features, OnnxGraphWriter& graph) {
  const std::size_t p = inputs.feature_count(),
                    leaf_count = detail::count_ensemble_leaves(ensemble);
  const std::size_t split_count = leaf_count - ensemble.trees.size();
  OnnxNodeTable table(split_count, leaf_count);
  OnnxIndices split_columns;
  Vector leaf_values;
  Matrix left_levels(0, p), tree_outputs(ensemble.trees.size(), ensemble.base_scores.size());
  for (std::size_t t = 0; t < ensemble.trees.size(); ++t) {
    const AxisAlignedTree& tree = ensemble.trees[t];
    table.add_tree(tree);
    tree_outputs(t, static_cast<std::size_t>(tree.output)) = 1;
    leaf_values.insert(leaf_values.end(), tree.leaf_values.begin(), tree.leaf_values.end());
    for (std::size_t split = 0; split < tree.split_count(); ++split) {
      split_columns.push_back(tree.features[split]);
      if (!detail::is_categorical_split(tree, split)) continue;
      Vector weights(p);
      for (const std::int32_t level : tree.left_levels[split])
        weights[tree.features[split] + level] = -2;
      split_columns.back() = to_onnx_index(p + left_levels.rows());
      left_levels.append_row(weights);
    }
  }
  split_columns.resize(split_count + leaf_count);
  std::string columns = features;
  if (left_levels.rows() > 0) {
    const std::string sides = graph.add_node(
        "MatMul", {features, graph.add_matrix(MatrixView(left_levels).transposed().copy())});
    columns = join_columns({features, graph.add_node("Add", {sides, graph.add_scalar(1)})}, graph);
  }
  const std::string column_table = split_count > 0 ? graph.add_integers(split_columns) : "";
  const auto add_split_values = [&](const std::string& nodes) {
    return graph.add_node("GatherElements",
                          {columns, graph.add_node("Gather", {column_table, nodes})},
                          {{"axis", 1}});
  };
  const std::string leaves = table.add_traversal(features, add_split_values, graph);
  std::string values = graph.add_node("Gather", {graph.add_reals(leaf_values), leaves});
  if (detail::has_linear_leaves(ensemble)) {
    values =
        graph.add_node("Add", {values, add_onnx_leaf_terms(ensemble, features, leaves, graph)});
  }
  return graph.add_node("Add", {graph.add_node("MatMul", {values, graph.add_matrix(tree_outputs)}),
                                graph.add_reals(ensemble.base_scores)});
}

std::string add_onnx_hardened_tree(const HardenedTree& hardened, const std::string& features,
                                   OnnxGraphWriter& graph) {
  const std::size_t m = hardened.crisp.tree.output_count();
  if (!hardened.hinges) return add_onnx_tree(hardened.crisp.tree, features, graph);
  const auto& [network, network_outputs] = *hardened.hinges;
  std::string hinge_values = add_onnx_network(network, features, graph);
  if (network_outputs.size() == m) return hinge_values;
  OnnxIndices columns(m);
  std::iota(columns.begin(), columns.end(), 0);
  for (std::size_t i = 0; i < network_outputs.size(); ++i) {
    columns[static_cast<std::size_t>(network_outputs[i])] = to_onnx_index(m + i);
  }
  const std::string tree_values = add_onnx_tree(hardened.crisp.tree, features, graph);
  return select_columns(join_columns({tree_values, hinge_values}, graph), columns, graph);
}

std::string add_onnx_link(OutputLink link, const std::string& scores, OnnxGraphWriter& graph) {
  switch (link) {
    case OutputLink::exponential:
      return graph.add_node("Exp", {scores});
    case OutputLink::logistic:
      return graph.add_node("Sigmoid", {scores});
    case OutputLink::signed_square:
      return graph.add_node("Mul", {scores, graph.add_node("Abs", {scores})});
    default:
      return scores;
  }
}

}  // namespace

std::string to_onnx(const Model& model) {
  detail::require_crisp(model);
  OnnxGraphWriter graph;
  const std::string features = add_onnx_inputs(model.inputs, graph);
  const std::string scores = std::visit(
      Overloaded{
          [](const SoftEnsemble&) -> std::string {
            throw std::logic_error("to_onnx requires a crisp model");
          },
          [&](const CrispTree& crisp) { return add_onnx_tree(crisp.tree, features, graph); },
          [&](const ReluNetwork& network) { return add_onnx_network(network, features, graph); },
          [&](const HardenedTree& tree) { return add_onnx_hardened_tree(tree, features, graph); },
          [&](const TreeEnsemble& ensemble) {
            return add_onnx_ensemble(ensemble, model.inputs, features, graph);
          }},
      model.function);
  std::string output_name = "Y";
  while (!model.inputs.categoricals.empty() &&
         std::ranges::count(model.inputs.names, output_name) > 0) {
    output_name += '_';
  }
  graph.add_output(add_onnx_link(model.outputs.link, scores, graph), output_name,
                   model.output_count());
  graph.add_metadata("input_names", detail::dump_json(detail::OrderedJson(model.inputs.names), -1));
  graph.add_metadata("output_names",
                     detail::dump_json(detail::OrderedJson(model.outputs.names), -1));
  return std::move(graph).finish();
}

}  // namespace difftree
