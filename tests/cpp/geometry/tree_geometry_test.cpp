#include <algorithm>
#include <set>

#include "geometry/discontinuities.hpp"
#include "models/affine_tree.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using namespace detail;

std::vector<LeafCell> enumerate_cells(const Model& model, Monitor& monitor) {
  return enumerate_leaf_cells(*model.get_tree(), {*model.inputs.box, {}},
                              compute_half_widths(*model.inputs.box), monitor);
}

bool satisfies_rows(const HalfSpaces& rows, VectorView x) {
  for (std::size_t i = 0; i < rows.h.size(); ++i) {
    if (dot(rows.G.row(i), x) > rows.h[i]) return false;
  }
  return true;
}

TEST(Polytope, FindsLastDoubleThatRoutesLeft) {
  Random random(1);
  const Box box{{0.1, -5.0, 1e9}, {0.1, 5.0, 1e9}};
  for (int trial = 0; trial < 200; ++trial) {
    const Vector normal{random.draw_normal(), random.draw_normal(),
                        trial % 2 == 0 ? 0.0 : random.draw_normal()};
    Vector x{0.1, random.draw_uniform(-4, 4), 1e9};
    const double threshold = dot(normal, x);
    x[1] = find_last_left_value(normal, threshold, 1, box);
    EXPECT_LE(dot(normal, x), threshold);
    x[1] = std::nextafter(x[1], normal[1] * kInfinity);
    EXPECT_GT(dot(normal, x), threshold);
  }
}

TEST(Polytope, DistinguishesEmptySetFromFlatSet) {
  for (const Vector& normal : {Vector{0.3, 0.0}, Vector{0.3, 0.125}}) {
    Polytope polytope({{-1, -1}, {1, 1}}, Vector{1, 1});
    polytope.push(normal, 0.15);
    polytope.push(normal, 0.15, false);
    EXPECT_TRUE(polytope.is_trivially_empty());
    polytope.truncate(1);
    polytope.push(Vector{-normal[0], -normal[1]}, -0.15);
    Vector x = polytope.find_largest_ball()->centre;
    ASSERT_TRUE(polytope.correct_rounding_violation(x));
    EXPECT_EQ(dot(normal, x), 0.15);
    EXPECT_LT(polytope.find_largest_ball()->radius, 1e-15);
  }
}

TEST(TreeCells, ShapesAndCollapsedTreeMatchRouting) {
  Random random(2);
  Monitor monitor;
  for (const std::size_t p : {1, 2, 5}) {
    const Model model = make_random_tree_model(p, 2, 6, random);
    const AffineTree& tree = *model.get_tree();
    const std::vector<LeafCell> cells = enumerate_cells(model, monitor);
    const std::vector<CellShape> shapes =
        compute_cell_shapes(tree, {*model.inputs.box, {}}, cells, monitor);
    const AffineTree collapsed = collapse_tree(tree, cells);
    ASSERT_EQ(collapsed.leaf_count(), cells.size());
    for (const LeafCell& cell : cells) EXPECT_EQ(route(tree, cell.centre), cell.leaf);
    const Matrix X = make_uniform_matrix(300, p, random);
    for (std::size_t i = 0; i < X.rows(); ++i) {
      const VectorView x = X.row(i);
      const std::size_t kept = route(collapsed, x);
      ASSERT_EQ(cells[kept].leaf, route(tree, x));
      EXPECT_GE(x[0], shapes[kept].extent.lo[0]);
      EXPECT_LE(evaluate_leaf(collapsed, kept, 1, x), shapes[kept].output_range.hi[1]);
      for (std::size_t other = 0; other < cells.size(); ++other) {
        const CellShape& shape = shapes[other];
        const bool inside =
            satisfies_rows(shape.rows, x) && shape.box.lo[0] <= x[0] && x[0] <= shape.box.hi[0];
        EXPECT_EQ(inside, other == kept);
      }
    }
  }
}

TEST(Facets, ContainEveryLeafTransitionAlongRandomSegments) {
  Random random(3);
  Monitor monitor;
  const Model model = make_random_tree_model(3, 1, 6, random);
  std::set<std::pair<std::size_t, std::size_t>> listed;
  for (const Facet& facet :
       find_facets(*model.get_tree(), *model.inputs.box, Vector(3, 1.0), 0.0, monitor)) {
    EXPECT_TRUE(listed.emplace(facet.left, facet.right).second);
  }
  for (int trial = 0; trial < 300; ++trial) {
    Matrix ends = make_uniform_matrix(2, 3, random);
    const std::size_t start = route(*model.get_tree(), ends.row(0));
    for (int halving = 0; halving < 45; ++halving) {
      Vector middle = to_vector(ends.row(0));
      add_scaled(middle, 1.0, ends.row(1));
      scale(middle, 0.5);
      std::copy_n(middle.begin(), 3,
                  ends.row(route(*model.get_tree(), middle) == start ? 0 : 1).begin());
    }
    const std::size_t next = route(*model.get_tree(), ends.row(1));
    EXPECT_TRUE(next == start || listed.contains({std::min(start, next), std::max(start, next)}));
  }
}

TEST(Jumps, ContinuityFlagAppliesOnlyWithinItsBox) {
  Monitor monitor;
  Model model = make_step_model();
  const auto get_jump_size = [&] {
    return find_largest_jumps(model, *model.inputs.box, enumerate_cells(model, monitor), monitor)[0]
        .size;
  };
  EXPECT_EQ(get_jump_size(), 1.0);
  std::get<CrispTree>(model.function).tree.intercepts(1, 0) = 1 + 1e-11;
  EXPECT_EQ(get_jump_size(), 0.0);
  std::get<CrispTree>(model.function).tree.intercepts(1, 0) = 1 + 1e-7;
  EXPECT_NEAR(get_jump_size(), 1e-7, 1e-15);
  std::get<CrispTree>(model.function).continuity = {{true}, Box{{0.0}, {0.6}}};
  EXPECT_EQ(get_jump_size(), 0.0);
  std::get<CrispTree>(model.function).continuity.box->hi[0] = 0.4;
  EXPECT_NEAR(get_jump_size(), 1e-7, 1e-15);
}

}  // namespace
}  // namespace difftree::testing
