#include "export/writers/ensemble_tables.hpp"

#include "models/tree_ensemble.hpp"

namespace difftree::detail {
namespace {

constexpr std::string_view kEnsembleCode = R"(
/* A split with levels sends x left if one of their indicators is set. */
static inline int $_find_leaf(int tree, const double *x) {
  int link = $_roots[tree];
  while (link >= 0) {
    const double *values = x + $_features[link];
    const int first = $_level_starts[link], last = $_level_starts[link + 1];
    int is_left = first == last && *values <= $_thresholds[link];
    for (int i = first; i < last; ++i) is_left = is_left || values[$_levels[i]] > 0.5;
    link = is_left ? $_left[link] : $_right[link];
  }
  return -link - 1;
}

static inline void $_ensemble(const double *x, double *y, double *jacobian) {
  for (int k = 0; y && k < @_OUTPUTS; ++k) y[k] = $_base_scores[k];
  for (int i = 0; jacobian && i < @_OUTPUTS * @_INPUTS; ++i) jacobian[i] = 0.0;
  for (int tree = 0; tree < @_TREES; ++tree) {
    const int leaf = $_find_leaf(tree, x), k = $_tree_outputs[tree];
    double value = $_leaf_values[leaf];
    for (int i = $_term_starts[leaf]; i < $_term_starts[leaf + 1]; ++i) {
      value = $_round(value + $_round($_term_coefficients[i] * x[$_term_features[i]]));
      if (jacobian) jacobian[k * @_INPUTS + $_term_features[i]] += $_term_coefficients[i];
    }
    if (y) y[k] = $_round(y[k] + value);
  }
}
)";

template <class Values>
void append_table_values(Values& table, const Values& values) {
  table.insert(table.end(), values.begin(), values.end());
}

}  // namespace

EnsembleTables make_ensemble_tables(const TreeEnsemble& ensemble) {
  std::vector<std::int32_t> roots, outputs, features, left, right, levels, term_features;
  std::vector<std::int32_t> level_starts{0}, term_starts{0};
  Vector thresholds, leaf_values, term_coefficients;
  for (const AxisAlignedTree& tree : ensemble.trees) {
    const auto shift_link = [&](AffineTree::Link link) {
      return static_cast<std::int32_t>(AffineTree::is_leaf(link) ? link - std::ssize(leaf_values)
                                                                 : link + std::ssize(thresholds));
    };
    roots.push_back(shift_link(get_root(tree)));
    outputs.push_back(tree.output);
    for (std::size_t split = 0; split < tree.split_count(); ++split) {
      left.push_back(shift_link(tree.left[split]));
      right.push_back(shift_link(tree.right[split]));
      if (is_categorical_split(tree, split)) append_table_values(levels, tree.left_levels[split]);
      level_starts.push_back(static_cast<std::int32_t>(levels.size()));
    }
    for (std::size_t leaf = 0; leaf < tree.leaf_count(); ++leaf) {
      term_starts.push_back(
          static_cast<std::int32_t>(term_features.size() + get_term_range(tree, leaf).last));
    }
    append_table_values(features, tree.features);
    append_table_values(thresholds, tree.thresholds);
    append_table_values(leaf_values, tree.leaf_values);
    append_table_values(term_features, tree.term_features);
    append_table_values(term_coefficients, tree.term_coefficients);
  }
  return {{{"roots", roots},
           {"tree_outputs", outputs},
           {"features", features},
           {"left", left},
           {"right", right},
           {"level_starts", level_starts},
           {"levels", levels},
           {"term_starts", term_starts},
           {"term_features", term_features}},
          {{"base_scores", ensemble.base_scores},
           {"thresholds", thresholds},
           {"leaf_values", leaf_values},
           {"term_coefficients", term_coefficients}},
          kEnsembleCode};
}

}  // namespace difftree::detail
