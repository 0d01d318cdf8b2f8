#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/names.hpp"
#include "base/vectors.hpp"
#include "linalg/cholesky.hpp"
#include "support/testing.hpp"
#include "training/data/standardization.hpp"
#include "training/soft_tree/objective.hpp"
#include "training/soft_tree/options.hpp"

namespace difftree::testing {
namespace {

using namespace detail;

struct Shape {
  int depth;
  std::size_t outputs;
  std::size_t rows;
  bool affine = false;
  bool tied = false;
  bool slopes = false;
  std::size_t classes = 0;
  float beta = 1;
};

// A random tree on random weighted rows, with a scalar implementation of its loss in double
// precision.
class ReferenceLoss {
 public:
  static constexpr std::size_t kInputs = 3;
  static constexpr double kErrorWeight = 0.7;
  static constexpr double kSlopeWeight = 0.3;
  static constexpr double kSlopePrecision = 0.8;

  explicit ReferenceLoss(const Shape& shape) : shape_(shape), indices_(shape.rows) {
    X_ = make_uniform_matrix(shape.rows, kInputs, random_);
    y_ = make_uniform_matrix(shape.rows, shape.outputs, random_);
    if (shape.slopes) dydx_ = make_uniform_matrix(shape.rows, shape.outputs * kInputs, random_);
    weights_ = make_uniform_matrix(shape.rows, 1, random_, 0.5, 2);
    const std::vector<std::string> classes = make_numbered_names("class", shape.classes);
    for (double& label : y_.values())
      label = classes.empty() ? label : random_.draw_index(shape.classes);
    SoftTreeOptions options;
    options.leaf_type = shape.affine ? LeafType::affine : LeafType::constant;
    model_ = start_soft_model(classes.empty() ? ModelKind::soft_tree : ModelKind::classifier,
                              data(), classes, options, 1);
    std::iota(indices_.begin(), indices_.end(), 0);
    scaled_ = standardize_rows(data(), model_, indices_);
  }

  const Model& model() const { return model_; }
  PackedRows rows() const { return {data(), model_, indices_, shape_.slopes}; }

  FlatTree make_random_tree() {
    FlatTree tree(make_soft_layout(model_, shape_.depth, shape_.tied));
    for (float& value : tree.values) value = random_.draw_uniform(-0.6, 0.6);
    for (float& gamma : tree.gammas) gamma = random_.draw_uniform(1, 3);
    return tree;
  }

  double compute_log_likelihood(const SoftTree& tree, std::size_t row) const {
    double likelihood = 0.0;
    for (std::size_t l = 0; l < tree.leaf_count(); ++l) {
      likelihood += compute_path_probability(tree, row, l) *
                    std::pow(compute_density(tree, row, l), shape_.beta);
    }
    return std::log(likelihood) / shape_.beta;
  }

  double compute_loss(const SoftTree& tree) const {
    double total = 0.0;
    for (std::size_t row = 0; row < shape_.rows; ++row) {
      total += scaled_.weights[row] *
               (compute_error_terms(tree, row) - compute_log_likelihood(tree, row));
    }
    return total / shape_.rows;
  }

 private:
  Dataset data() const { return {X_, y_, dydx_, weights_.values()}; }

  double compute_path_probability(const SoftTree& tree, std::size_t row, std::size_t leaf) const {
    double probability = 1.0;
    std::size_t node = 0;
    for (int level = 0; level < tree.depth; ++level) {
      const bool right = (leaf >> (tree.depth - 1 - level) & 1) == 1;
      const double preactivation = dot(tree.W.row(node), scaled_.X.row(row)) + tree.b[node];
      probability /=
          1 + std::exp((right ? -preactivation : preactivation) * std::exp(tree.log_gamma[level]));
      node = 2 * node + (right ? 2 : 1);
    }
    return probability;
  }

  Vector compute_log_probability_gradient(const SoftTree& tree, std::size_t row,
                                          std::size_t leaf) const {
    Vector slope(kInputs);
    std::size_t node = 0;
    for (int level = 0; level < tree.depth; ++level) {
      const bool right = (leaf >> (tree.depth - 1 - level) & 1) == 1;
      const double preactivation = dot(tree.W.row(node), scaled_.X.row(row)) + tree.b[node];
      const double gamma = (right ? 1 : -1) * std::exp(tree.log_gamma[level]);
      add_scaled(slope, gamma / (1 + std::exp(gamma * preactivation)), tree.W.row(node));
      node = 2 * node + (right ? 2 : 1);
    }
    return slope;
  }

  double compute_residual(const SoftTree& tree, std::size_t row, std::size_t leaf,
                          std::size_t k) const {
    return tree.leaf_mean(leaf, k) - scaled_.y(row, k) +
           dot(tree.leaf_slope.row(leaf * shape_.outputs + k), scaled_.X.row(row));
  }

  double compute_density(const SoftTree& tree, std::size_t row, std::size_t leaf) const {
    if (shape_.classes > 0) {
      double total = 0.0;
      for (const double logit : tree.leaf_logits.row(leaf)) total += std::exp(logit);
      return std::exp(tree.leaf_logits(leaf, static_cast<std::size_t>(y_(row, 0)))) / total;
    }
    const std::size_t m = shape_.outputs;
    const Matrix factor = MatrixView(tree.leaf_cholesky).slice_rows(leaf * m, m).copy();
    Vector whitened(m);
    double peak = 1.0;
    for (std::size_t k = 0; k < m; ++k) {
      whitened[k] = compute_residual(tree, row, leaf, k);
      peak /= factor(k, k) * std::sqrt(2 * M_PI);
    }
    solve_lower(factor, whitened);
    return peak * std::exp(-dot(whitened, whitened) / 2);
  }

  double compute_error_terms(const SoftTree& tree, std::size_t row) const {
    double total = 0.0;
    for (std::size_t k = 0; k < shape_.outputs && shape_.classes == 0; ++k) {
      double error = 0.0;
      Vector slope(kInputs);
      for (std::size_t l = 0; l < tree.leaf_count(); ++l) {
        const double probability = compute_path_probability(tree, row, l);
        error += probability * compute_residual(tree, row, l, k);
        add_scaled(slope, probability, tree.leaf_slope.row(l * shape_.outputs + k));
        add_scaled(slope, probability * compute_residual(tree, row, l, k),
                   compute_log_probability_gradient(tree, row, l));
      }
      total += kErrorWeight / 2 * square(error);
      if (!shape_.slopes) continue;
      add_scaled(slope, -1.0, scaled_.dydx.row(row).subspan(k * kInputs, kInputs));
      total += kSlopeWeight * std::log1p(kSlopePrecision * dot(slope, slope));
    }
    return total;
  }

  Shape shape_;
  Random random_{7};
  Matrix X_, y_, dydx_, weights_;
  std::vector<std::size_t> indices_;
  Model model_;
  ScaledRows scaled_;
};

// Every parameter's central difference. The steps are exact in single precision.
Vector compute_finite_differences(const ReferenceLoss& reference, FlatTree tree) {
  Vector slopes;
  for (float& value : tree.values) {
    const float centre = value, above = centre + 1e-3F, below = centre - 1e-3F;
    value = above;
    const double high = reference.compute_loss(unflatten(tree, reference.model(), 0.0));
    value = below;
    const double low = reference.compute_loss(unflatten(tree, reference.model(), 0.0));
    value = centre;
    slopes.push_back((high - low) / (static_cast<double>(above) - below));
  }
  return slopes;
}

const AlignedFloats& compute_full_gradient(Objective& objective, const FlatTree& tree,
                                           const PackedRows& rows) {
  std::vector<std::uint32_t> blocks(rows.block_count());
  std::iota(blocks.begin(), blocks.end(), 0);
  return objective.compute_gradient(tree, blocks, 1.0 / rows.size());
}

void expect_reference_gradient(const Shape& shape) {
  ReferenceLoss reference(shape);
  const FlatTree tree = reference.make_random_tree();
  const Vector expected = compute_finite_differences(reference, tree);
  const PackedRows rows = reference.rows();
  for_each_target([&] {
    Objective objective(tree.layout, rows);
    std::fill(objective.error_weights.begin(), objective.error_weights.end(),
              ReferenceLoss::kErrorWeight);
    std::fill(objective.slope_weights.begin(), objective.slope_weights.end(),
              ReferenceLoss::kSlopeWeight);
    std::ranges::fill(objective.slope_precisions, ReferenceLoss::kSlopePrecision);
    objective.beta = shape.beta;
    const AlignedFloats& gradient = compute_full_gradient(objective, tree, rows);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      ASSERT_NEAR(gradient[i], expected[i], 1e-4 * max_abs(expected)) << "parameter " << i;
    }
  });
}

TEST(SoftTraining, GradientMatchesForConstantLeaves) { expect_reference_gradient({3, 1, 21}); }
TEST(SoftTraining, GradientMatchesForAffineLeaves) { expect_reference_gradient({4, 1, 9, true}); }
TEST(SoftTraining, GradientMatchesForOneLeaf) { expect_reference_gradient({0, 2, 5, true}); }
TEST(SoftTraining, GradientMatchesForSeveralTiles) {
  expect_reference_gradient({1, 1, 301, true, false, true});
}
TEST(SoftTraining, GradientMatchesForFullCovariance) { expect_reference_gradient({2, 3, 19}); }
TEST(SoftTraining, GradientMatchesForTiedSplits) {
  expect_reference_gradient({3, 2, 17, true, true});
}
TEST(SoftTraining, GradientMatchesForDerivatives) {
  expect_reference_gradient({2, 3, 18, true, false, true});
}
TEST(SoftTraining, GradientMatchesForTiedDerivatives) {
  expect_reference_gradient({3, 2, 18, true, true, true});
}
TEST(SoftTraining, GradientMatchesForDeepDerivatives) {
  expect_reference_gradient({5, 2, 5, true, false, true});
}
TEST(SoftTraining, GradientMatchesForTemperedLoss) {
  expect_reference_gradient({3, 2, 11, true, false, false, 0, 0.2F});
}
TEST(SoftTraining, GradientMatchesForClasses) {
  expect_reference_gradient({3, 1, 35, false, false, false, 4});
}
TEST(SoftTraining, GradientMatchesForTiedClasses) {
  expect_reference_gradient({2, 1, 7, false, true, false, 2});
}

TEST(SoftTraining, DeepSteepTreesWithOutliersDoNotUnderflow) {
  ReferenceLoss reference({9, 2, 20, true});
  FlatTree tree = reference.make_random_tree();
  std::fill(tree.gammas.begin(), tree.gammas.end(), 1e4F);
  std::fill_n(&tree.values[tree.get_spread_index(0)], 2 * tree.layout.leaves, std::log(kMinSpread));
  const PackedRows rows = reference.rows();
  for_each_target([&] {
    Objective objective(tree.layout, rows);
    const AlignedFloats& gradient = compute_full_gradient(objective, tree, rows);
    for (const float value : gradient) ASSERT_TRUE(std::isfinite(value));
    // Every row is far from every leaf, so wider leaves must lower the loss.
    EXPECT_LT(std::accumulate(&gradient[tree.get_spread_index(0)],
                              &gradient[tree.get_spread_index(2)], 0.0),
              -1);
  });
}

TEST(SoftTraining, FlatTreesRoundTrip) {
  ReferenceLoss reference({3, 3, 10, true});
  const SoftTree tree = unflatten(reference.make_random_tree(), reference.model(), 0.4);
  const SoftTree again = unflatten(flatten(tree, reference.model()), reference.model(), 0.4);
  EXPECT_EQ(again.W, tree.W);
  EXPECT_EQ(again.leaf_slope, tree.leaf_slope);
  for (std::size_t i = 0; i < tree.leaf_cholesky.size(); ++i) {
    EXPECT_NEAR(again.leaf_cholesky.values()[i], tree.leaf_cholesky.values()[i], 1e-6);
  }
}

TEST(SoftTraining, AdamClipsGradientAndSkipsFrozenParameters) {
  for_each_target([] {
    ClippedAdam adam(kMaxLanes);
    adam.rates[0] = 1;
    adam.rates[1] = 2;
    AlignedFloats parameters(kMaxLanes), gradient(kMaxLanes, 1e9F);
    gradient[0] = 30;
    gradient[1] = -40;
    adam.step(0.1, gradient, parameters);
    // Clipped, ten times the gradient is the same gradient, so the second step equals the first.
    for (float& value : gradient) value *= 10;
    adam.step(0.1, gradient, parameters);
    EXPECT_NEAR(parameters[0], -0.2, 1e-5);
    EXPECT_NEAR(parameters[1], 0.4, 1e-5);
    EXPECT_EQ(parameters[2], 0);
  });
}

}  // namespace
}  // namespace difftree::testing
