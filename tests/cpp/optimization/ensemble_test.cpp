#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "base/random.hpp"
#include "difftree/difftree.hpp"

namespace difftree {
namespace {

constexpr int kEnsembleGridSize = 6;

// Columns 0 and 1 are numeric and column 2 is coded. The trees are complete, of depth 3.
Model make_random_ensemble(std::uint64_t seed, bool has_linear_leaves) {
  detail::Random random(seed);
  ForeignEnsemble ensemble{.column_count = 3,
                           .coded_columns = {{2, {}, {0, 1, 2, 3, 4, 5}}},
                           .box = Box{{0, 0, 0}, {5, 5, 5}},
                           .base_scores = {1.0, 2.0}};
  for (std::size_t index = 0; index < 12; ++index) {
    ForeignTree& tree = ensemble.trees.emplace_back(ForeignTree{.first_output = index % 2});
    for (std::int64_t node = 0; node < 15; ++node) {
      const auto draw_code = [&] {
        return static_cast<std::int64_t>(random.draw_index(kEnsembleGridSize));
      };
      tree.left.push_back(node < 7 ? 2 * node + 1 : -1);
      tree.right.push_back(2 * node + 2);
      tree.columns.push_back(draw_code() % 3);
      tree.thresholds.push_back(static_cast<double>(draw_code()) + 0.5);
      tree.values.append_row(Vector{random.draw_normal()});
      tree.left_codes.emplace_back();
      if (tree.columns.back() == 2) tree.left_codes.back() = {draw_code(), draw_code()};
      if (has_linear_leaves) tree.terms.push_back({{index % 2}, {0.2 * random.draw_normal()}});
    }
  }
  return import_tree_ensemble(ensemble);
}

Matrix list_ensemble_grid_points() {
  Matrix X;
  for (int i = 0; i < kEnsembleGridSize * kEnsembleGridSize * kEnsembleGridSize; ++i) {
    const std::div_t rest = std::div(i / kEnsembleGridSize, kEnsembleGridSize);
    X.append_row(Vector{1.0 * (i % kEnsembleGridSize), 1.0 * rest.rem, 1.0 * rest.quot});
  }
  return X;
}

TEST(TreeEnsemble, BatchPredictionEqualsPredictionOfSingleRows) {
  const Matrix X = list_ensemble_grid_points();
  for (const bool has_linear_leaves : {false, true}) {
    const Model model = make_random_ensemble(0, has_linear_leaves);
    const Matrix y = predict(model, X);
    EXPECT_EQ(y, predict(expand_categories(model), encode_features(model.inputs, X)));
    for (std::size_t i = 0; i < X.rows(); ++i) {
      EXPECT_TRUE(
          std::ranges::equal(predict(model, MatrixView::one_row(X.row(i))).values(), y.row(i)));
    }
  }
}

TEST(TreeEnsemble, IntegerOptimumMatchesEnumeration) {
  const Matrix X = list_ensemble_grid_points();
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    Model model = make_random_ensemble(seed, seed % 2 == 1);
    model.inputs.integers = {0, 1};
    const Matrix y = predict(model, X);
    double expected = -INFINITY;
    for (std::size_t i = 0; i < X.rows(); ++i) {
      if (X(i, 0) + X(i, 1) <= 6 && y(i, 1) >= 2) expected = std::max(expected, y(i, 0));
    }
    const Optimum best =
        optimize(model, {.maximize = 0, .constraints = {"x0 + x1 <= 6", "y1 >= 2"}});
    EXPECT_NEAR(best.objective, expected, 1e-9) << "seed " << seed;
  }
}

TEST(TreeEnsemble, LargestJumpOccursAtItsWitness) {
  const Model model = make_random_ensemble(1, true);
  const Certificate certificate = certify(model);
  const MatrixView witness = MatrixView::one_row(certificate.jump_at.row(0));
  double jump = 0.0;
  for (const std::size_t j : {0, 1}) {
    Matrix moved = witness.copy();
    moved(0, j) = std::nextafter(moved(0, j), 9.0);
    jump = std::max(jump, std::abs(predict(model, moved)(0, 0) - predict(model, witness)(0, 0)));
  }
  EXPECT_NEAR(certificate.max_jump[0], jump, 1e-9);
  // At most five thresholds on each numeric input, and six levels.
  EXPECT_LE(formulate(model).count_binaries(), 16);
}

TEST(TreeEnsemble, ModelCheckRejectsInvalidTrees) {
  const auto expect_rejection = [](const auto& modify_tree) {
    Model model = make_random_ensemble(2, true);
    modify_tree(std::get<TreeEnsemble>(model.function).trees.front());
    EXPECT_THROW(check_model(model), InvalidInput);
  };
  expect_rejection([](AxisAlignedTree& tree) { tree.output = 2; });
  expect_rejection([](AxisAlignedTree& tree) { tree.left[1] = 0; });
  expect_rejection([](AxisAlignedTree& tree) { tree.features[0] = 3; });
  expect_rejection([](AxisAlignedTree& tree) { tree.leaf_values.pop_back(); });
  expect_rejection([](AxisAlignedTree& tree) { tree.term_features[0] = 2; });
}

}  // namespace
}  // namespace difftree
