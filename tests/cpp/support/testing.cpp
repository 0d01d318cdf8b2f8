#include "support/testing.hpp"

#include <utility>

#include "base/vectors.hpp"
#include "models/affine_tree.hpp"
#include "models/conversions.hpp"

namespace difftree::testing {
namespace {

void add_random_subtree(std::size_t p, std::size_t m, int depth, detail::Random& random,
                        detail::AffineTreeBuilder& builder) {
  if (depth == 0) {
    const Matrix slopes = make_uniform_matrix(m, p, random);
    builder.add_leaf(slopes.values(), make_uniform_matrix(1, m, random).values());
    return;
  }
  const Matrix normal = make_uniform_matrix(1, p, random);
  const Matrix through = make_uniform_matrix(1, p, random, -0.7, 0.7);
  builder.add_split(normal.values(), detail::dot(normal.values(), through.values()));
  add_random_subtree(p, m, depth - 1, random, builder);
  add_random_subtree(p, m, depth - 1, random, builder);
}

Model attach_unit_box(Model model) {
  model.inputs.box = Box{Vector(model.input_count(), -1.0), Vector(model.input_count(), 1.0)};
  return model;
}

}  // namespace

Matrix make_uniform_matrix(std::size_t rows, std::size_t cols, detail::Random& random, double lo,
                           double hi) {
  Matrix matrix(rows, cols);
  for (double& value : matrix.values()) value = random.draw_uniform(lo, hi);
  return matrix;
}

Matrix sample_wave_function(const Matrix& X, double noise, detail::Random& random) {
  Matrix y(X.rows(), 1);
  for (std::size_t i = 0; i < X.rows(); ++i) {
    y(i, 0) = std::sin(3 * X(i, 0)) + X(i, 1) * X(i, 1) + noise * random.draw_normal();
  }
  return y;
}

Model make_step_model(double scale) {
  detail::AffineTreeBuilder builder(1, 1);
  builder.add_split(Vector{1.0}, 0.5 * scale);
  builder.add_leaf(Vector{1 / scale}, Vector{0.0});
  builder.add_leaf(Vector{-1 / scale}, Vector{2.0});
  Model model = detail::make_imported_model(std::move(builder).finish());
  model.inputs.box = Box{{0.0}, {scale}};
  return model;
}

Model make_random_tree_model(std::size_t p, std::size_t m, int depth, detail::Random& random) {
  detail::AffineTreeBuilder builder(p, m);
  add_random_subtree(p, m, depth, random, builder);
  return attach_unit_box(detail::make_imported_model(std::move(builder).finish()));
}

Model make_random_network_model(const std::vector<std::size_t>& widths, bool skip,
                                detail::Random& random) {
  ReluNetwork network;
  network.input_count = widths.front();
  std::size_t values = widths.front();
  for (std::size_t k = 1; k < widths.size(); ++k) {
    const std::size_t fan_in = skip ? values : widths[k - 1];
    ReluNetwork::Layer layer{values - fan_in, Matrix(widths[k], fan_in), Vector(widths[k]), {}};
    for (double& weight : layer.weights.values())
      weight = random.draw_normal() * std::sqrt(2.0 / fan_in);
    for (double& bias : layer.bias) bias = 0.1 * random.draw_normal();
    (k + 1 < widths.size() ? network.hidden.emplace_back() : network.output) = std::move(layer);
    values += widths[k];
  }
  return attach_unit_box(detail::make_imported_model(std::move(network)));
}

void expect_gradient(const std::function<double(VectorView)>& function, Vector x,
                     VectorView gradient, double step, double tolerance) {
  ASSERT_EQ(gradient.size(), x.size());
  for (std::size_t j = 0; j < x.size(); ++j) {
    const double centre = x[j];
    x[j] = centre + step;
    const double above = function(x);
    x[j] = centre - step;
    const double below = function(x);
    x[j] = centre;
    EXPECT_NEAR(gradient[j], (above - below) / (2 * step), tolerance * detail::max_abs(gradient))
        << "entry " << j;
  }
}

void for_each_target(const std::function<void()>& test) {
  const detail::Target original = detail::get_active_target();
  for (const detail::Target target : detail::list_supported_targets()) {
    SCOPED_TRACE(std::string(detail::get_target_name(target)));
    detail::set_active_target(target);
    test();
  }
  detail::set_active_target(original);
}

::testing::AssertionResult throws_invalid_input(const std::function<void()>& action,
                                                const std::string& expected_text) {
  try {
    action();
  } catch (const InvalidInput& error) {
    if (std::string(error.what()).find(expected_text) != std::string::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "the message was: " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace difftree::testing
