#include "problem/expression_evaluation.hpp"
#include "problem/linear_problem.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using detail::kInfinity;

Model make_named_model(std::vector<std::string> inputs, std::vector<std::string> outputs) {
  Model model;
  model.inputs.box = Box{Vector(inputs.size()), Vector(inputs.size())};
  model.inputs.names = std::move(inputs);
  model.outputs.names = std::move(outputs);
  return model;
}

// The inputs' coefficients, the outputs', then the constant.
Vector parse_coefficients(const Model& model, const Column& text) {
  const AffineExpression objective =
      detail::to_linear_problem(model, parse_problem(model, {.maximize = text})).objective;
  Vector coefficients(model.input_count() + model.output_count());
  for (std::size_t i = 0; i < objective.term_count(); ++i) {
    coefficients[objective.terms.variables[i]] = objective.terms.coefficients[i];
  }
  coefficients.push_back(objective.constant);
  return coefficients;
}

std::vector<detail::LinearConstraint> parse_constraint(const Model& model,
                                                       const std::string& text) {
  return detail::to_linear_problem(model, parse_problem(model, {.constraints = {text}}))
      .constraints;
}

TEST(Expression, RespectsPrecedenceAndAssociativity) {
  const Model model = make_named_model({"a", "b"}, {"H2"});
  EXPECT_EQ(parse_coefficients(model, "3*H2 - 0.1*b"), (Vector{0, -0.1, 3, 0}));
  EXPECT_EQ(parse_coefficients(model, "-(a - 2*(b + 1))/4 + h2*1e1"),
            (Vector{-0.25, 0.5, 10, 0.5}));
  EXPECT_EQ(parse_coefficients(model, " a - b - -a + 8/2/2 "), (Vector{2, -1, 0, 2}));
  EXPECT_EQ(parse_coefficients(model, "a*-.5"), (Vector{-0.5, 0, 0, 0}));
  EXPECT_EQ(parse_coefficients(model, std::int64_t{0}), (Vector{0, 0, 1, 0}));
  EXPECT_EQ(parse_coefficients(model, "0"), (Vector{0, 0, 1, 0}));
}

TEST(Expression, MatchesLongestColumnName) {
  const Model model = make_named_model({"2 flow [kg/s]", "a", "a-b", "b"}, {"(T) >= 'é'", "7"});
  EXPECT_EQ(parse_coefficients(model, "2*2 flow [kg/s]/4"), (Vector{0.5, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(parse_coefficients(model, "a-b + 0"), (Vector{0, 0, 1, 0, 0, 0, 0}));
  EXPECT_EQ(parse_coefficients(model, "a - b"), (Vector{0, 1, 0, -1, 0, 0, 0}));
  EXPECT_EQ(parse_coefficients(model, "-(T) >= 'é'"), (Vector{0, 0, 0, 0, -1, 0, 0}));
  EXPECT_EQ(parse_coefficients(model, "'(T) >= ''é''' + `a`-\"b\""),
            (Vector{0, 1, 0, -1, 1, 0, 0}));
  EXPECT_EQ(parse_coefficients(model, "7"), (Vector{0, 0, 0, 0, 0, 1, 0}));
  EXPECT_EQ(parse_coefficients(model, "7*'7'"), (Vector{0, 0, 0, 0, 0, 7, 0}));
  EXPECT_EQ(parse_coefficients(make_named_model({"t", "T"}, {"y"}), "2*T"), (Vector{0, 2, 0, 0}));
}

TEST(Expression, MovesConstraintTermsToLeftSide) {
  const Model model = make_named_model({"a"}, {"y"});
  const auto inequality = parse_constraint(model, "2*a + 1 >= y - 3").at(0);
  EXPECT_EQ(inequality.expression.evaluate(Vector{1, 10}), -8);
  EXPECT_EQ(inequality.lo, -4);
  EXPECT_EQ(inequality.hi, kInfinity);
  const auto equality = parse_constraint(model, "y==2").at(0);
  EXPECT_EQ(equality.lo, 2);
  EXPECT_EQ(equality.hi, 2);
  const auto chain = parse_constraint(model, "1 <= y <= 2");
  ASSERT_EQ(chain.size(), 2U);
  EXPECT_EQ(chain[0].expression.evaluate(Vector{0, 1}), 1);
  EXPECT_EQ(chain[0].lo, 1);
  EXPECT_EQ(chain[1].hi, 2);
}

TEST(Expression, ErrorsReportCharacterPosition) {
  const Model model = make_named_model({"a", "é"}, {"y"});
  const std::pair<std::string, std::string> cases[] = {
      {"é*y <= 1", "'é*y <= 1', at position 2: the term 'é*y' is not linear"},
      {"1/a <= 1", "position 2: the term '1/a' is not linear"},
      {"a/(1-1) <= 1", "division by zero"},
      {"a^2 <= 1", "the term 'a^2' is not linear"},
      {"a < 1", "position 3: a comparison must be"},
      {"ab <= 1", "no column 'ab'; the inputs are 'a', 'é' and the outputs are 'y'"},
      {"3 a <= 1", "position 3: expected an operator"},
      {"(a <= 1", "position 4: expected an operator or )"},
      {"a) <= 1", "no matching"},
      {"a <= ", "position 6: expected a number"},
      {"a", "expected <=, >= or =="},
      {"'a <= 1", "never closed"},
      {"a <= 1e999", "out of range"},
      {"1e300*a*1e300 <= 1", "overflow"},
      {"a <= inf", "no column 'inf'"},
      {"1 <= 2", "names no input or output"},
      {"0 <= a >= 1", "a chain must be"},
      {std::string(5'000, '(') + "a", "nested more than 100"},
      {std::string(5'000, '-') + "a", "nested more than 100"},
      {std::string(300'000, ' '), "the limit is"},
  };
  for (const auto& test_case : cases) {
    EXPECT_TRUE(
        throws_invalid_input([&] { parse_constraint(model, test_case.first); }, test_case.second));
  }
  EXPECT_TRUE(throws_invalid_input([&] { parse_coefficients(model, "y <= 1"); },
                                   "cannot contain a comparison"));
  EXPECT_TRUE(throws_invalid_input([&] { parse_coefficients(model, "1"); },
                                   "maximize: index 1 is out of range"));
  EXPECT_TRUE(throws_invalid_input(
      [&] { parse_coefficients(make_named_model({"a"}, {"a"}), "2*a"); }, "ambiguous"));
}

TEST(Expression, EvaluatesPowersAndFunctions) {
  const Model model = make_named_model({"a", "max", "log(a)"}, {"y"});
  const auto evaluate = [&](const std::string& text) {
    return evaluate_expression(parse_problem(model, {.maximize = text}).objective, Vector{2, 5, 7},
                               Vector{3});
  };
  EXPECT_EQ(evaluate("-a^2 + a**y^2 * a^-1"), 252);
  EXPECT_EQ(evaluate("max(a, max, -y) - MIN (a, y)"), 3);
  EXPECT_EQ(evaluate("log(a) + sqrt(abs(-a * 8))"), 11);
}

TEST(Expression, GradientAndRangeMatchValues) {
  const Model model = make_named_model({"a", "b"}, {"y"});
  detail::Random random(0);
  for (const std::string text : {"a * y / (3 + b)", "a^3 - sqrt(y + 2) * exp(b)", "log(2 + a)^y",
                                 "min(a, y) - max(b^2, abs(a - y))", "(2 + b)^-1.5"}) {
    const Expression expression = parse_problem(model, {.maximize = text}).objective;
    const detail::ValueRange range =
        detail::bound_expression(expression, {{-0.5, -1}, {1, 1}}, {{-1}, {1}});
    const auto evaluate = [&](VectorView v) {
      return evaluate_expression(expression, v.first(2), v.last(1));
    };
    for (int trial = 0; trial < 50; ++trial) {
      Vector v{random.draw_uniform(-0.5, 1), random.draw_uniform(-1, 1),
               random.draw_uniform(-1, 1)};
      Vector gradient(3);
      const double value = detail::differentiate_expression(expression, VectorView(v).first(2),
                                                            VectorView(v).last(1), gradient);
      ASSERT_TRUE(range.is_finite() && range.contains(value)) << text;
      for (std::size_t j = 0; j < v.size(); ++j) {
        Vector shifted = v;
        shifted[j] += 1e-7;
        ASSERT_NEAR((evaluate(shifted) - value) / 1e-7, gradient[j], 1e-4) << text;
      }
    }
  }
}

TEST(Expression, ParsesLabelsWithoutFittedModel) {
  const InputSchema inputs{.names = {"fluid", "T"},
                           .box = Box{{0, 300}, {2, 400}},
                           .categoricals = {{0, {std::string("CO2"), std::string("R290"), true}}}};
  const std::vector<std::string> outputs{"cost"};
  const OptimizationProblem problem = parse_problem(inputs, outputs,
                                                    {.minimize = "cost + T * (fluid != R290)",
                                                     .integer = {"T"},
                                                     .levels = {{"fluid", {"CO2", "R290"}}}});
  ASSERT_EQ(problem.variables.size(), 4U);
  EXPECT_EQ(problem.variables[2].hi, 0);
  EXPECT_EQ(problem.variables[3].type, VariableType::integer);
  EXPECT_EQ(evaluate_expression(problem.objective, Vector{1, 0, 0, 350}, Vector{2}), 352);
  EXPECT_EQ(evaluate_expression(problem.objective, Vector{0, 1, 0, 350}, Vector{2}), 2);
}

TEST(Expression, RandomTextParsesOrThrowsInvalidInput) {
  const Model model = make_named_model({"a", "2 b", "-", " "}, {"(y"});
  const std::vector<std::string> pieces{
      "a", "2 b", "(y", "2",  "1e308", ".", "e", "+",    "-",   "*",
      "/", "(",   ")",  "<=", "==",    "'", " ", "\xC3", {'\0'}};
  detail::Random random(1);
  int accepted = 0;
  for (int trial = 0; trial < 5'000; ++trial) {
    std::string text;
    for (std::size_t n = random.draw_index(7); n > 0; --n)
      text += pieces[random.draw_index(pieces.size())];
    try {
      for (const double value : parse_coefficients(model, text))
        ASSERT_TRUE(std::isfinite(value)) << text;
      ++accepted;
      parse_constraint(model, text + ">= 1");
    } catch (const InvalidInput& error) {
      ASSERT_NE(std::string(error.what()), "");
    }
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace difftree::testing
