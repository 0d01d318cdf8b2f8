#include "training/soft_tree/centring.hpp"

#include <cmath>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kDrawsPerLeaf = 16;
// A node's centre starts as this many draws at its parent's.
constexpr double kParentDraws = 2;

// Nodes are numbered from 1, so that node i has children 2 i and 2 i + 1.
std::size_t draw_leaf_node(const FlatTree& tree, VectorView x, Random& random) {
  std::size_t node = 1;
  for (std::size_t level = 0; level < tree.layout.depth; ++level) {
    const std::size_t split = tree.get_split_index(level, node - 1);
    double preactivation = tree.values[split];
    for (std::size_t j = 0; j < x.size(); ++j)
      preactivation += x[j] * tree.values[tree.get_slope_index(split, j)];
    const float left_odds = std::exp(static_cast<float>(-preactivation * tree.gammas[level]));
    node = 2 * node + (random.draw_uniform() * (1 + left_odds) < 1 ? 1 : 0);
  }
  return node;
}

// out += sign * a * b, entry by entry.
void add_products(float* __restrict out, float sign, const float* a, const float* b,
                  std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) out[i] += sign * a[i] * b[i];
}

}  // namespace

void Centring::update(const FlatTree& tree, const PackedRows& rows, Random& random) {
  const SoftLayout& layout = tree.layout;
  const std::size_t q = layout.inputs, leaves = layout.leaves;
  Matrix sums(2 * leaves, q);
  Vector counts(2 * leaves), x(q);
  for (std::size_t draw = 0; draw < kDrawsPerLeaf * leaves; ++draw) {
    const std::size_t row = random.draw_index(rows.size());
    for (std::size_t j = 0; j < q; ++j) x[j] = rows.input(row, j);
    const std::size_t node = draw_leaf_node(tree, x, random);
    counts[node] += rows.weight(row);
    add_scaled(sums.row(node), rows.weight(row), x);
  }
  for (std::size_t node = 2 * leaves - 1; node > 1; --node) {
    counts[node / 2] += counts[node];
    add_scaled(sums.row(node / 2), 1.0, sums.row(node));
  }
  for (std::size_t node = 1; node < 2 * leaves; ++node) {
    const VectorSpan centre = sums.row(node);
    add_scaled(centre, kParentDraws, sums.row(node / 2));
    scale(centre, 1 / (counts[node] + kParentDraws));
    const auto store = [&](std::size_t offset) {
      for (std::size_t j = 0; j < q; ++j) centres_[j * layout.sloped_rows + offset] = centre[j];
    };
    if (node < leaves && !layout.tied) store(node - 1);
    for (std::size_t k = 0; k < layout.outputs && node >= leaves && layout.affine; ++k) {
      store(tree.get_leaf_index(k, node - leaves));
    }
  }
}

void Centring::to_centred_coordinates(FlatTree& tree, AlignedFloats& gradient) const {
  const std::size_t count = tree.layout.sloped_rows;
  for (std::size_t j = 0; j < tree.layout.inputs; ++j) {
    const float* centres = centres_.data() + j * count;
    add_products(tree.values.data(), 1, centres, &tree.values[tree.get_slope_index(0, j)], count);
    add_products(&gradient[tree.get_slope_index(0, j)], -1, centres, gradient.data(), count);
  }
}

void Centring::to_original_coordinates(FlatTree& tree) const {
  const std::size_t count = tree.layout.sloped_rows;
  for (std::size_t j = 0; j < tree.layout.inputs; ++j) {
    const float* centres = centres_.data() + j * count;
    add_products(tree.values.data(), -1, centres, &tree.values[tree.get_slope_index(0, j)], count);
  }
}

}  // namespace difftree::detail
