#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "difftree/features.hpp"
#include "difftree/foreign_ensemble.hpp"
#include "difftree/limits.hpp"
#include "importers/columns.hpp"
#include "importers/exact_threshold.hpp"
#include "models/affine_tree.hpp"
#include "models/conversions.hpp"

namespace difftree {
namespace {

using detail::require;

double apply_steps(const std::vector<ColumnStep>& steps, std::size_t column, double value) {
  for (const ColumnStep& step : steps) value = detail::apply_step(step, column, value);
  return value;
}

// The largest double that goes left; infinite if all or none do. Every rounded step is monotone,
// so bisection finds it exactly.
double find_exact_threshold(const std::vector<ColumnStep>& steps, std::size_t column,
                            double threshold) {
  return detail::find_largest_left_value(
      [&](double x) { return static_cast<float>(apply_steps(steps, column, x)) <= threshold; });
}

void check_tree(const Float32Tree& tree) {
  const std::size_t nodes = tree.left.size(), p = tree.input_count;
  require(nodes > 0 && tree.right.size() == nodes && tree.feature.size() == nodes &&
              tree.threshold.size() == nodes && tree.value.rows() == nodes,
          "the tree's arrays must have one entry for each node");
  require(p <= limits::kInputs, "the tree has {} inputs; the limit is {}", p, limits::kInputs);
  require((nodes / 2 + 1) * (tree.value.cols() + 1) * (p + 1) <= limits::kParameters,
          "a tree of {} nodes on {} inputs needs more than the limit of {} parameters", nodes, p,
          limits::kParameters);
  std::vector<bool> has_parent(nodes);
  for (std::size_t node = 0; node < nodes; ++node) {
    if (tree.left[node] < 0) continue;
    require(static_cast<std::size_t>(tree.feature[node]) < p && !std::isnan(tree.threshold[node]),
            "node {} has no valid feature and threshold", node);
    for (const std::size_t child : {tree.left[node], tree.right[node]}) {
      require(child > node && child < nodes && !has_parent[child],
              "the children of node {} do not form a tree", node);
      has_parent[child] = true;
    }
  }
}

// Writes the normal of a split on one source column, and returns its threshold. That is infinite
// if every row goes the same way.
double convert_float32_split(const SourceColumn& column, double threshold, VectorSpan normal) {
  if (column.level_values.empty()) {
    normal[0] = 1.0;
    return find_exact_threshold(column.steps, 0, threshold);
  }
  std::size_t right_count = 0;
  for (std::size_t level = 0; level < normal.size(); ++level) {
    const auto value = static_cast<float>(apply_steps(column.steps, 0, column.level_values[level]));
    normal[level] = value <= threshold ? 0.0 : 1.0;
    right_count += value <= threshold ? 0 : 1;
  }
  if (right_count == 0) return detail::kInfinity;
  return right_count == normal.size() ? -detail::kInfinity : 0.5;
}

Model convert_float32_tree(const Float32Tree& tree, const Preprocessing& preprocessing,
                           bool vector_target) {
  check_tree(tree);
  require(preprocessing.columns.size() == tree.input_count,
          "the preprocessing gives {} columns, but the tree takes {}", preprocessing.columns.size(),
          tree.input_count);
  InputSchema inputs{.categoricals = preprocessing.categoricals};
  inputs.names.resize(std::max(preprocessing.input_count, preprocessing.input_names.size()));
  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  for (const auto& [input, level_values, steps] : preprocessing.columns) {
    require(input < inputs.names.size(), "a column reads input {}, but there are {}", input,
            inputs.names.size());
    const CategoricalInput* categorical = find_categorical(inputs, input);
    require(level_values.size() == (categorical != nullptr ? categorical->levels.size() : 0),
            "a column of input {} must have one value per level", input);
    for (const ColumnStep& step : steps) detail::check_increasing_step(step, 1);
  }
  const std::size_t p = offsets.back(), m = tree.value.cols();
  for (const ColumnStep& step : preprocessing.output_steps) detail::check_step(step, m);

  detail::AffineTreeBuilder builder(p, m);
  Vector normal(p), leaf(m);
  std::vector<std::int64_t> pending{0};
  while (!pending.empty()) {
    const std::int64_t node = pending.back();
    pending.pop_back();
    if (tree.left[node] < 0) {
      for (std::size_t k = 0; k < m; ++k)
        leaf[k] = apply_steps(preprocessing.output_steps, k, tree.value(node, k));
      builder.add_leaf({}, leaf, {}, node);
      continue;
    }
    const SourceColumn& column = preprocessing.columns[tree.feature[node]];
    const VectorSpan entries = VectorSpan(normal).subspan(
        offsets[column.input], offsets[column.input + 1] - offsets[column.input]);
    const double threshold = convert_float32_split(column, tree.threshold[node], entries);
    // A split that only separates missing values routes every finite value to one child.
    if (threshold < detail::kInfinity) pending.push_back(tree.right[node]);
    if (threshold > -detail::kInfinity) pending.push_back(tree.left[node]);
    if (std::isfinite(threshold)) builder.add_split(normal, threshold, node);
    std::ranges::fill(entries, 0.0);
  }
  return detail::apply_column_names(
      detail::make_imported_model(std::move(builder).finish()),
      {preprocessing.input_names, vector_target, preprocessing.categoricals});
}

}  // namespace

Model import_float32_tree(const Float32Tree& tree, const Preprocessing& preprocessing) {
  return convert_float32_tree(tree, preprocessing, true);
}

Model import_float32_tree(const Float32Tree& tree, const std::vector<ColumnStep>& input_steps,
                          const std::vector<ColumnStep>& output_steps,
                          const ForeignColumns& columns) {
  check_tree(tree);
  require(columns.categoricals.empty() && columns.link == OutputLink::identity,
          "a tree takes no link, and its categorical inputs need a Preprocessing");
  for (const ColumnStep& step : input_steps) detail::check_step(step, tree.input_count);
  Preprocessing preprocessing{.input_names = columns.input_names,
                              .output_steps = output_steps,
                              .input_count = tree.input_count};
  for (std::size_t j = 0; j < tree.input_count; ++j) {
    SourceColumn& column = preprocessing.columns.emplace_back(SourceColumn{.input = j});
    for (const ColumnStep& step : input_steps) {
      column.steps.push_back({step.kind, {detail::get_step_constant(step, j)}});
    }
  }
  return convert_float32_tree(tree, preprocessing, columns.vector_target);
}

}  // namespace difftree
