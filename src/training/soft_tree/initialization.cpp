#include "training/soft_tree/initialization.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/vectors.hpp"
#include "training/soft_tree/split_scores.hpp"

namespace difftree::detail {
namespace {

// The rows are in random order, so the first few are a fair sample.
constexpr std::size_t kSampleRowsPerLeaf = 32;
constexpr std::size_t kMaxSampleRows = 8192;

constexpr double kAxisWeight = 0.8;
// The length of the random part of a split's normal, and the spread of the log of the random factor
// on each input's score. They make the members of a forest differ.
constexpr double kRandomWeight = 0.15;
constexpr double kScoreNoise = 0.5;

constexpr double kMaxSpread = 1e3;

using RowIndices = std::vector<std::size_t>;

class SplitInitializer {
 public:
  SplitInitializer(FlatTree& tree, const PackedRows& rows, Random& random)
      : tree_(tree),
        rows_(rows),
        random_(random),
        sample_(std::min({rows.size(), kSampleRowsPerLeaf * tree.layout.leaves, kMaxSampleRows})) {
    std::iota(sample_.begin(), sample_.end(), 0);
  }

  void initialize_untied() { initialize_subtree(0, sample_); }

  // Tied splits along one input, or through one centre, would leave most of their cells empty.
  void initialize_tied() {
    Vector scores = score_inputs(tree_.layout, rows_, sample_, random_);
    for (std::size_t level = 0; level < tree_.layout.depth; ++level) {
      const std::size_t axis = select_axis(scores);
      scores[axis] /= 4;
      set_split(level, draw_normal_vector(axis), sample_, random_.draw_uniform(0.2, 0.8));
    }
  }

 private:
  void initialize_subtree(std::size_t node, const RowIndices& node_rows) {
    if (node >= tree_.layout.splits) return;
    const std::size_t axis = select_axis(score_inputs(tree_.layout, rows_, node_rows, random_));
    const Vector preactivations = set_split(node, draw_normal_vector(axis), node_rows, 0.5);
    RowIndices left, right;
    for (std::size_t i = 0; i < node_rows.size(); ++i) {
      (preactivations[i] > 0 ? right : left).push_back(node_rows[i]);
    }
    initialize_subtree(2 * node + 1, left);
    initialize_subtree(2 * node + 2, right);
  }

  std::size_t select_axis(Vector scores) {
    for (double& score : scores)
      score = (score + 1e-18) * std::exp(kScoreNoise * random_.draw_normal());
    return static_cast<std::size_t>(std::ranges::max_element(scores) - scores.begin());
  }

  Vector draw_normal_vector(std::size_t axis) {
    Vector normal(tree_.layout.inputs);
    for (double& entry : normal) entry = random_.draw_normal();
    scale(normal, kRandomWeight / norm(normal));
    normal[axis] += kAxisWeight;
    return normal;
  }

  // Sets a split with this normal so that `left_fraction` of `node_rows` go left, and returns their
  // pre-activations.
  Vector set_split(std::size_t split, const Vector& normal, const RowIndices& node_rows,
                   double left_fraction) {
    Vector preactivations(node_rows.size());
    for (std::size_t j = 0; j < normal.size(); ++j) {
      tree_.values[tree_.get_slope_index(split, j)] = normal[j];
    }
    if (node_rows.empty()) return preactivations;
    for (std::size_t i = 0; i < node_rows.size(); ++i) {
      for (std::size_t j = 0; j < normal.size(); ++j) {
        preactivations[i] += normal[j] * rows_.input(node_rows[i], j);
      }
    }
    Vector sorted = preactivations;
    const auto above = sorted.begin() + static_cast<std::ptrdiff_t>(left_fraction * sorted.size());
    std::nth_element(sorted.begin(), above, sorted.end());
    const double below =
        above == sorted.begin() ? *above : *std::max_element(sorted.begin(), above);
    const double threshold = (below + *above) / 2;
    tree_.values[split] = -threshold;
    for (double& preactivation : preactivations) preactivation -= threshold;
    return preactivations;
  }

  FlatTree& tree_;
  const PackedRows& rows_;
  Random& random_;
  RowIndices sample_;
};

bool is_constant(const PackedRows& rows, std::size_t output) {
  for (std::size_t row = 0; row < rows.size(); ++row) {
    if (rows.target(row, output) != 0) return false;
  }
  return true;
}

}  // namespace

FlatTree initialize_tree(const SoftLayout& layout, const PackedRows& rows, double sigma_init,
                         Random& random) {
  FlatTree tree(layout);
  if (layout.inputs > 0) {
    SplitInitializer initializer(tree, rows, random);
    layout.tied ? initializer.initialize_tied() : initializer.initialize_untied();
  }
  for (std::size_t k = 0; k < layout.outputs && !layout.categorical; ++k) {
    const double spread = is_constant(rows, k) ? 0.0 : sigma_init;
    std::fill_n(&tree.values[tree.get_spread_index(k)], layout.leaves,
                std::log(std::clamp(spread, kMinSpread, kMaxSpread)));
  }
  return tree;
}

}  // namespace difftree::detail
