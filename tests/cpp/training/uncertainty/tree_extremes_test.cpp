#include "training/uncertainty/tree_extremes.hpp"

#include "models/affine_tree.hpp"
#include "support/testing.hpp"

namespace difftree::detail {
namespace {

TEST(TreeExtremeSearch, UpdatesExtremesAsPolytopeShrinks) {
  // On [0, 2]^2: x + y where x <= 1, and 0.5 - x + 0.25 y elsewhere.
  AffineTreeBuilder builder(2, 1);
  builder.add_split(Vector{1.0, 0.0}, 1.0, 0);
  builder.add_leaf(Vector{1.0, 1.0}, Vector{0.0});
  builder.add_leaf(Vector{-1.0, 0.25}, Vector{0.5});
  const AffineTree tree = std::move(builder).finish();
  const BoxCoordinates coordinates(Box{{0.0, 0.0}, {2.0, 2.0}}, {0, 1});
  LinearProgram polytope(Vector(2, -0.5), Vector(2, 0.5));
  TreeExtremeSearch search(tree, coordinates, 1);
  const auto expect_extremes = [&](double min_x, double min_value, double max_value) {
    polytope.add_at_least(Vector{1.0, 0.0}, min_x / 2 - 0.5);
    const auto contains = [&](VectorView point) { return point[0] >= min_x / 2 - 0.5; };
    const Matrix X = coordinates.decode_points(search.find_extremes(polytope, contains, Vector(2)));
    EXPECT_NEAR(evaluate_leaf(tree, route(tree, X.row(0)), 0, X.row(0)), min_value, 1e-5);
    EXPECT_NEAR(evaluate_leaf(tree, route(tree, X.row(1)), 0, X.row(1)), max_value, 1e-5);
  };
  expect_extremes(0.0, -1.5, 3.0);
  expect_extremes(1.5, -1.5, -0.5);
  expect_extremes(1.75, -1.5, -0.75);
}

}  // namespace
}  // namespace difftree::detail
