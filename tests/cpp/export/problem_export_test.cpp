#include "difftree/export.hpp"
#include "difftree/features.hpp"
#include "difftree/formulation.hpp"
#include "difftree/import.hpp"
#include "difftree/local_models.hpp"
#include "difftree/predict.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

// The inputs are "a" in [-1, 1], and "fluid" with two levels.
Model add_categorical_input(Model model) {
  model.inputs = collapse_categories(model.inputs, {"a", "fluid"},
                                     {{1, {std::string("water"), std::string("oil")}}});
  check_model(model);
  return model;
}

TEST(ProblemExport, WritesLevelsAndExactTerms) {
  detail::Random random(1);
  const Model network = add_categorical_input(make_random_network_model({3, 4, 1}, true, random));
  const Model tree = add_categorical_input(make_random_tree_model(3, 1, 3, random));
  for (const Model* model : {&network, &tree}) {
    ProgramOptions options;
    options.problem.maximize = "y0 + abs(a)";
    options.problem.constraints = {"y0 / (a + 2) <= 9", "a^2 >= 0.01"};
    const Program program = to_lp(*model, options);
    EXPECT_EQ(program.input_names, (std::vector<std::string>{"a", "fluid_water", "fluid_oil"}));
    EXPECT_EQ(program.integers, (std::vector<std::size_t>{1, 2}));
    EXPECT_NE(program.text.find("term_case.1"), std::string::npos);
    options.problem.maximize = "y0 * a";
    EXPECT_TRUE(throws_invalid_input([&] { to_mps(*model, options); }, "'y0 * a'"));
    EXPECT_NE(to_c(*model, "m").find("m_find_level"), std::string::npos);
    EXPECT_NE(to_onnx(*model).find("LabelEncoder"), std::string::npos);
  }
  EXPECT_EQ(from_spec(to_spec(tree).text).inputs.categoricals, tree.inputs.categoricals);
}

TEST(ProblemExport, PieceHoldsThePredictionAndHullHoldsItsSamples) {
  detail::Random random(2);
  for (const Model& model : {make_random_network_model({2, 4, 3, 1}, true, random),
                             make_random_tree_model(2, 1, 3, random)}) {
    const Formulation formulation = formulate(model);
    Embedding embedding{.form = formulation.form};
    for (const Formulation::ColumnScale& column : formulation.columns) {
      embedding.columns.lo.push_back(column.lo);
      embedding.columns.hi.push_back(column.hi);
    }
    const LocalModelBuilder builder(model, embedding);
    const Box box{{-1, -1}, {1, 1}};
    const Vector x{0.3, -0.4};
    Vector columns{x[0], x[1], predict(model, MatrixView::one_row(x))(0, 0)};
    for (std::size_t c = 0; c < columns.size(); ++c) {
      columns[c] = (columns[c] - embedding.columns.lo[c]) /
                   (embedding.columns.hi[c] - embedding.columns.lo[c]);
    }
    const LocalModel piece = builder.find_piece(box, x, nullptr, 0, 0);
    const LocalModel hull = builder.sample_hull(box, x, 0, 5, 0);
    ASSERT_EQ(hull.weight_count, 1);
    columns.push_back(1);
    for (const LocalModel* local : {&piece, &hull}) {
      for (const LocalModel::Row& row : local->rows) {
        const double value = AffineExpression{row.terms}.evaluate(columns);
        EXPECT_GE(value, row.lo - 1e-7);
        EXPECT_LE(value, row.hi + 1e-7);
      }
    }
    EXPECT_EQ(builder.sample_hull(box, x, 1, 20, 0).weight_count, 20);
  }
}

}  // namespace
}  // namespace difftree::testing
