// Converts a ForeignEnsemble and its preprocessing to a Model.

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <utility>

#include "base/checks.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/features.hpp"
#include "difftree/foreign_ensemble.hpp"
#include "difftree/limits.hpp"
#include "importers/columns.hpp"
#include "importers/exact_threshold.hpp"
#include "models/conversions.hpp"

namespace difftree {
namespace {

using detail::require;

constexpr double kMaxCategoryCode = std::numeric_limits<std::int32_t>::max();

// value * slope + offset
struct ScalarAffineMap {
  double slope = 1.0;
  double offset = 0.0;
};

ScalarAffineMap compose_affine_steps(const std::vector<ColumnStep>& steps, std::size_t column,
                                     std::string_view description) {
  using enum ColumnStep::Kind;
  ScalarAffineMap map;
  for (const ColumnStep& step : steps) {
    require(step.kind != at_least && step.kind != at_most, "cannot import {} that are clipped",
            description);
    map.offset = detail::apply_step(step, column, map.offset);
    if (step.kind == multiply || step.kind == divide) {
      map.slope = detail::apply_step(step, column, map.slope);
    }
  }
  return map;
}

CodedColumn& find_or_add_coded_column(ForeignEnsemble& ensemble, std::size_t index) {
  require(index < ensemble.column_count, "the column index {} is not below the column count, {}",
          index, ensemble.column_count);
  std::vector<CodedColumn>& columns = ensemble.coded_columns;
  const auto found = std::ranges::lower_bound(columns, index, {}, &CodedColumn::index);
  return found != columns.end() && found->index == index ? *found : *columns.insert(found, {index});
}

// Makes each column an input, and each coded column a categorical one.
void add_identity_columns(const ForeignEnsemble& ensemble, Preprocessing& preprocessing) {
  require(ensemble.unassigned_labels.empty(),
          "the model has labels for {} category columns, but does not record which columns they "
          "are, as happens with ordered categories; pass its training DataFrame as X to "
          "from_lightgbm",
          ensemble.unassigned_labels.size());
  if (preprocessing.input_names.empty()) preprocessing.input_names = ensemble.column_names;
  for (std::size_t j = 0; j < ensemble.column_count; ++j) preprocessing.columns.push_back({j});
  for (const auto& [index, labels, known_codes] : ensemble.coded_columns) {
    require(index < ensemble.column_count, "the coded column {} does not exist", index);
    require(!labels.empty() || !known_codes.empty(),
            "the model does not record the categories of column {}; pass its training rows as X, "
            "or as --data",
            index);
    CategoricalInput& input = preprocessing.categoricals.emplace_back(index, labels);
    Vector& codes = preprocessing.columns[index].level_values;
    for (std::size_t code = 0; code < labels.size(); ++code) codes.push_back(code);
    if (!labels.empty()) continue;
    input.levels.assign(known_codes.begin(), known_codes.end());
    codes.assign(known_codes.begin(), known_codes.end());
  }
}

InputSchema make_ensemble_inputs(const Preprocessing& preprocessing) {
  std::size_t p = std::max(preprocessing.input_count, preprocessing.input_names.size());
  for (const SourceColumn& column : preprocessing.columns) p = std::max(p, column.input + 1);
  require(p <= limits::kInputs, "the model has {} inputs; the limit is {}", p, limits::kInputs);
  InputSchema inputs{.names = detail::make_numbered_names("x", p),
                     .scaling = detail::make_unit_scaling(p),
                     .categoricals = preprocessing.categoricals};
  for (const SourceColumn& column : preprocessing.columns) {
    const CategoricalInput* categorical = find_categorical(inputs, column.input);
    const std::size_t level_count = categorical != nullptr ? categorical->levels.size() : 0;
    require(level_count <= limits::kLevels, "input {} has {} levels; the limit is {}", column.input,
            level_count, limits::kLevels);
    require(column.input < p && column.level_values.size() == level_count,
            "level_values has {} entries, but input {} has {} levels", column.level_values.size(),
            column.input, level_count);
    for (const ColumnStep& step : column.steps) detail::check_increasing_step(step, 1);
  }
  return inputs;
}

class ForeignTreeConverter {
 public:
  ForeignTreeConverter(const ForeignEnsemble& ensemble, const Preprocessing& preprocessing,
                       const InputSchema& inputs)
      : ensemble_(ensemble),
        columns_(preprocessing.columns),
        feature_offsets_(get_feature_offsets(inputs)),
        exact_thresholds_(columns_.size()) {}

  // Converts the splits, and lists the source node of each leaf.
  AxisAlignedTree convert_splits(const ForeignTree& source, std::vector<std::size_t>& leaf_nodes) {
    const std::size_t node_count = source.left.size();
    require(node_count > 0 && source.right.size() == node_count &&
                source.columns.size() == node_count && source.thresholds.size() == node_count &&
                source.values.rows() == node_count &&
                (source.left_codes.empty() || source.left_codes.size() == node_count) &&
                (source.terms.empty() || source.terms.size() == node_count),
            "its arrays must have one entry for each of its {} nodes", node_count);
    std::vector<std::size_t> split_nodes, pending{0};
    std::vector<AffineTree::Link> links(node_count);
    std::vector<bool> is_visited(node_count);
    leaf_nodes.clear();
    while (!pending.empty()) {
      const std::size_t node = pending.back();
      pending.pop_back();
      require(node < node_count && !is_visited[node], "its nodes do not form a tree");
      is_visited[node] = true;
      if (source.left[node] < 0) {
        leaf_nodes.push_back(node);
        continue;
      }
      links[node] = static_cast<AffineTree::Link>(split_nodes.size());
      split_nodes.push_back(node);
      pending.push_back(static_cast<std::size_t>(source.right[node]));
      pending.push_back(static_cast<std::size_t>(source.left[node]));
    }
    std::ranges::sort(leaf_nodes);
    for (std::size_t leaf = 0; leaf < leaf_nodes.size(); ++leaf) {
      links[leaf_nodes[leaf]] = AffineTree::link_to_leaf(leaf);
    }
    AxisAlignedTree tree;
    for (const std::size_t node : split_nodes) {
      const bool is_swapped = append_split(source, node, tree);
      tree.left.push_back(links[is_swapped ? source.right[node] : source.left[node]]);
      tree.right.push_back(links[is_swapped ? source.left[node] : source.right[node]]);
    }
    if (!tree.left_levels.empty()) tree.left_levels.resize(tree.split_count());
    return tree;
  }

  void append_leaf(const ForeignTree& source, std::size_t node, std::size_t value_index,
                   double weight, AxisAlignedTree& tree) const {
    double value = source.values(node, value_index);
    if (!source.terms.empty()) {
      const auto& [variables, coefficients] = source.terms[node];
      require(variables.size() == coefficients.size(), "node {} has invalid linear terms", node);
      if (tree.term_offsets.empty()) tree.term_offsets.push_back(0);
      for (std::size_t term = 0; term < variables.size(); ++term) {
        const SourceColumn& column = get_column(variables[term]);
        require(column.level_values.empty(),
                "cannot import linear leaves with a term in the categorical input {}",
                column.input);
        const auto [slope, offset] =
            compose_affine_steps(column.steps, 0, "linear leaves in columns");
        value += coefficients[term] * offset;
        tree.term_features.push_back(static_cast<std::int32_t>(feature_offsets_[column.input]));
        tree.term_coefficients.push_back(weight * coefficients[term] * slope);
      }
      tree.term_offsets.push_back(static_cast<std::int32_t>(tree.term_features.size()));
    }
    tree.leaf_values.push_back(weight * value);
  }

 private:
  const SourceColumn& get_column(std::size_t index) const {
    require(index < columns_.size(), "it uses column {}, but the model has {} columns",
            static_cast<std::int64_t>(index), columns_.size());
    return columns_[index];
  }

  // The value that the source library compares.
  double transform_value(const SourceColumn& column, double value) const {
    for (const ColumnStep& step : column.steps) {
      if (ensemble_.rounding == Float32Rounding::after_every_step)
        value = static_cast<float>(value);
      value = detail::apply_step(step, 0, value);
    }
    return ensemble_.rounding == Float32Rounding::never ? value : static_cast<float>(value);
  }

  double find_threshold(std::size_t column_index, double threshold) {
    const SourceColumn& column = columns_[column_index];
    if (column.steps.empty() && ensemble_.rounding == Float32Rounding::never) return threshold;
    const auto [entry, is_new] = exact_thresholds_[column_index].try_emplace(threshold);
    if (is_new) {
      entry->second = detail::find_largest_left_value(
          [&](double x) { return transform_value(column, x) <= threshold; });
    }
    return entry->second;
  }

  // Returns true if no row goes left in the source. The appended split then sends every row left.
  bool append_split(const ForeignTree& source, std::size_t node, AxisAlignedTree& tree) {
    constexpr double kMaxThreshold = std::numeric_limits<double>::max();
    const auto column_index = static_cast<std::size_t>(source.columns[node]);
    const SourceColumn& column = get_column(column_index);
    const bool has_codes = !source.left_codes.empty() && source.left_codes[node];
    require(has_codes || !std::isnan(source.thresholds[node]), "node {} has no threshold", node);
    tree.features.push_back(static_cast<std::int32_t>(feature_offsets_[column.input]));
    if (column.level_values.empty()) {
      require(!has_codes, "node {} splits on categories, but input {} is numeric", node,
              column.input);
      const double threshold = find_threshold(column_index, source.thresholds[node]);
      tree.thresholds.push_back(std::isinf(threshold) ? kMaxThreshold : threshold);
      return threshold == -detail::kInfinity;
    }
    Vector codes;
    if (has_codes) codes.assign(source.left_codes[node]->begin(), source.left_codes[node]->end());
    std::ranges::sort(codes);
    tree.thresholds.push_back(0.0);
    tree.left_levels.resize(tree.split_count());
    std::vector<std::int32_t>& levels = tree.left_levels.back();
    const auto level_count = static_cast<std::int32_t>(column.level_values.size());
    for (std::int32_t level = 0; level < level_count; ++level) {
      const double value = transform_value(column, column.level_values[level]);
      if (has_codes ? std::ranges::binary_search(codes, value) : value <= source.thresholds[node]) {
        levels.push_back(level);
      }
    }
    if (!levels.empty()) return false;
    for (std::int32_t level = 0; level < level_count; ++level) levels.push_back(level);
    return true;
  }

  const ForeignEnsemble& ensemble_;
  const std::vector<SourceColumn>& columns_;
  std::vector<std::size_t> feature_offsets_;
  std::vector<std::unordered_map<double, double>> exact_thresholds_;  // A cache for each column.
};

TreeEnsemble convert_foreign_trees(const ForeignEnsemble& source,
                                   const Preprocessing& preprocessing, const InputSchema& inputs) {
  const std::size_t m = source.base_scores.size();
  std::size_t leaf_count = 0;
  for (const ForeignTree& tree : source.trees) {
    leaf_count += (tree.left.size() + 1) / 2 * tree.values.cols();
  }
  require(leaf_count <= kMaxEnsembleLeafCount, "the ensemble has {} leaves; the limit is {}",
          leaf_count, kMaxEnsembleLeafCount);
  require(preprocessing.output_steps.empty() || source.link == OutputLink::identity,
          "cannot import a transformed target together with the {} link",
          get_link_name(source.link));
  for (const ColumnStep& step : preprocessing.output_steps) detail::check_step(step, m);
  TreeEnsemble ensemble;
  Vector weights;
  for (std::size_t k = 0; k < m; ++k) {
    const auto [slope, offset] = compose_affine_steps(preprocessing.output_steps, k, "outputs");
    ensemble.base_scores.push_back(slope * source.base_scores[k] + offset);
    weights.push_back(slope * source.tree_weight);
  }
  ForeignTreeConverter converter(source, preprocessing, inputs);
  std::vector<std::size_t> leaf_nodes;
  for (std::size_t index = 0; index < source.trees.size(); ++index) {
    const ForeignTree& tree = source.trees[index];
    try {
      require(tree.first_output < m && tree.values.cols() <= m - tree.first_output,
              "it adds to an output beyond the model's {} outputs", m);
      const AxisAlignedTree splits = converter.convert_splits(tree, leaf_nodes);
      for (std::size_t k = 0; k < tree.values.cols(); ++k) {
        AxisAlignedTree& converted = ensemble.trees.emplace_back(splits);
        converted.output = static_cast<std::int32_t>(tree.first_output + k);
        for (const std::size_t node : leaf_nodes) {
          converter.append_leaf(tree, node, k, weights[converted.output], converted);
        }
        if (converted.term_features.empty()) converted.term_offsets.clear();
      }
    } catch (const InvalidInput& error) {
      detail::throw_invalid_input("tree {}: {}", index, error.what());
    }
  }
  return ensemble;
}

}  // namespace

void assign_labels(ForeignEnsemble& ensemble, const std::vector<std::size_t>& column_indices) {
  require(column_indices.size() == ensemble.unassigned_labels.size(),
          "X has {} category columns, but the model was trained with {}", column_indices.size(),
          ensemble.unassigned_labels.size());
  for (std::size_t i = 0; i < column_indices.size(); ++i) {
    find_or_add_coded_column(ensemble, column_indices[i]).labels = ensemble.unassigned_labels[i];
  }
  ensemble.unassigned_labels.clear();
}

void add_known_codes(ForeignEnsemble& ensemble, std::size_t column_index, VectorView values) {
  std::vector<std::int64_t>& codes = find_or_add_coded_column(ensemble, column_index).known_codes;
  for (std::size_t row = 0; row < values.size(); ++row) {
    const double value = values[row];
    if (std::isnan(value) || value < 0) continue;  // The libraries treat both as missing.
    require(value <= kMaxCategoryCode && value == std::floor(value),
            "row {} of the categorical column {} is {}, which is not an integer code", row,
            column_index, value);
    codes.push_back(static_cast<std::int64_t>(value));
  }
  std::ranges::sort(codes);
  codes.erase(std::unique(codes.begin(), codes.end()), codes.end());
}

Model import_tree_ensemble(const ForeignEnsemble& ensemble, const Preprocessing& preprocessing) {
  const std::size_t m = ensemble.base_scores.size();
  detail::require_between("the number of outputs", std::ssize(ensemble.base_scores), 1,
                          limits::kOutputs);
  Preprocessing resolved = preprocessing;
  const bool are_columns_inputs = preprocessing.columns.empty();
  if (are_columns_inputs) {
    require(ensemble.column_count <= limits::kInputs, "the model has {} inputs; the limit is {}",
            ensemble.column_count, limits::kInputs);
    add_identity_columns(ensemble, resolved);
  }
  require(resolved.columns.size() == ensemble.column_count,
          "the preprocessing gives {} columns, but the model takes {}", resolved.columns.size(),
          ensemble.column_count);
  Model model{.kind = ModelKind::tree_ensemble,
              .inputs = make_ensemble_inputs(resolved),
              .outputs = {.names = detail::make_numbered_names("y", m),
                          .scaling = detail::make_unit_scaling(m),
                          .link = ensemble.link}};
  model.function = convert_foreign_trees(ensemble, resolved, model.inputs);
  if (are_columns_inputs && ensemble.box) {
    Box& box = model.inputs.box.emplace(*ensemble.box);
    require(box.lo.size() == model.input_count() && box.hi.size() == model.input_count(),
            "box must have one range for each of the {} columns", model.input_count());
    for (const CategoricalInput& input : model.inputs.categoricals) {
      box.lo[input.index] = 0;
      box.hi[input.index] = static_cast<double>(input.levels.size() - 1);
    }
  }
  return detail::apply_column_names(std::move(model), {resolved.input_names});
}

}  // namespace difftree
