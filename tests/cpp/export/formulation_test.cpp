#include "difftree/export.hpp"

#include <algorithm>

#include "difftree/formulation.hpp"
#include "difftree/import.hpp"
#include "difftree/predict.hpp"
#include "models/piecewise_linear.hpp"
#include "models/relu_network.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using Role = Formulation::Role;

Model make_smoothed_network(const std::vector<std::size_t>& widths, detail::Random& random) {
  Model model = make_random_network_model(widths, true, random);
  for (ReluNetwork::Layer& layer : std::get<ReluNetwork>(model.function).hidden) {
    for (std::size_t unit = 0; unit < layer.units(); ++unit) {
      layer.bands.push_back(unit == 1 ? 0.0 : random.draw_uniform(0.1, 0.8));
    }
  }
  return model;
}

double evaluate_terms(const LinearTerms& terms, const Vector& values) {
  double sum = 0;
  for (std::size_t i = 0; i < terms.variables.size(); ++i) {
    sum += terms.coefficients[i] * values[terms.variables[i]];
  }
  return sum;
}

std::ptrdiff_t count_role(const Formulation& formulation, Role role) {
  return std::ranges::count(formulation.variables, role, &Formulation::Variable::role);
}

TEST(PiecewiseLinear, ErrorIsWithinBoundForDeepNetworkWithSkips) {
  detail::Random random(1);
  const Model model = make_smoothed_network({3, 4, 3, 2}, random);
  const Matrix X = make_uniform_matrix(300, 3, random);
  for (const std::int64_t segments : {1, 2, 7}) {
    const ReluNetwork plain = detail::make_piecewise_linear(*model.get_network(), segments);
    const auto [over, under] = detail::bound_interpolation_error(*model.get_network(), segments);
    EXPECT_FALSE(plain.is_smoothed());
    EXPECT_EQ(plain.hidden_units(), 2 + 5 * static_cast<std::size_t>(segments + 1));
    detail::NetworkEvaluator exact(*model.get_network()), approximate(plain);
    for (std::size_t i = 0; i < X.rows(); ++i) {
      for (std::size_t k = 0; k < 2; ++k) {
        const double error = approximate.evaluate(X.row(i))[k] - exact.evaluate(X.row(i))[k];
        EXPECT_LE(error, over[k] + 1e-12);
        EXPECT_GE(error, -under[k] - 1e-12);
      }
    }
  }
}

TEST(PiecewiseLinear, ErrorBoundIsAttainedAtSegmentMidpoint) {
  Model model = from_weights({{{1.0}}, {{-3.0}}}, {{0.0}, {0.0}});
  std::get<ReluNetwork>(model.function).hidden[0].bands = {2.0};
  const ReluNetwork plain = detail::make_piecewise_linear(*model.get_network(), 4);
  detail::NetworkEvaluator exact(*model.get_network()), approximate(plain);
  const PwlError error = pwl_error_bound(model, 4);
  const Vector middle{0.5};
  EXPECT_DOUBLE_EQ(exact.evaluate(middle)[0] - approximate.evaluate(middle)[0], error.under[0]);
  EXPECT_EQ(error.over[0], 0);
  EXPECT_TRUE(throws_invalid_input([&] { pwl_error_bound(model, std::nullopt); }, "K must be"));
}

TEST(Formulation, SmoothUnitsReproduceTheNetwork) {
  detail::Random random(2);
  const Model model = make_smoothed_network({2, 4, 3, 1}, random);
  FormulationOptions options;
  options.form = Form::smooth;
  const Formulation formulation = formulate(model, options);
  const Matrix X = make_uniform_matrix(20, 2, random), y = predict(model, X);
  for (std::size_t i = 0; i < X.rows(); ++i) {
    Vector values{X(i, 0), X(i, 1), y(i, 0)};
    values.resize(formulation.variables.size());
    for (const Formulation::SmoothUnit& unit : formulation.smooth_units) {
      values[unit.variable] = detail::evaluate_smooth_hinge(
          evaluate_terms(unit.terms, values) + unit.constant, unit.band);
    }
    ASSERT_EQ(formulation.rows.size(), 1);
    EXPECT_NEAR(evaluate_terms(formulation.rows[0].terms, values), formulation.rows[0].hi, 1e-12);
  }
}

TEST(Formulation, MatrixEntriesAreWithinSolverLimits) {
  FormulationOptions options;
  options.substitute_extreme_inputs = true;
  for (const double scale : {1e-14, 1e-3, 1.0, 1e5, 1e14}) {
    const Formulation formulation = formulate(make_step_model(scale), options);
    EXPECT_EQ(count_role(formulation, Role::leaf), 2);
    EXPECT_EQ(count_role(formulation, Role::scaled_input), scale == 1 ? 0 : 1);
    for (const Formulation::Row& row : formulation.rows) {
      for (const double entry : row.terms.coefficients) {
        EXPECT_GT(std::abs(entry), 1e-8);
        EXPECT_LT(std::abs(entry), 1e8);
      }
    }
  }
}

TEST(Spec, RoundTripsATreeExactly) {
  detail::Random random(3);
  const Model model = make_random_tree_model(3, 2, 4, random);
  const Model read = from_spec(to_spec(model).text);
  const Matrix X = make_uniform_matrix(200, 3, random);
  EXPECT_EQ(predict(read, X), predict(model, X));
  EXPECT_EQ(apply(read, X), apply(model, X));
  EXPECT_EQ(read.inputs.box, model.inputs.box);
}

}  // namespace
}  // namespace difftree::testing
