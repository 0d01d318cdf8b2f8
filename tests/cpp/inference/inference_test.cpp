#include <algorithm>
#include <numbers>

#include "base/parallel.hpp"
#include "difftree/distribution.hpp"
#include "difftree/inverse_design.hpp"
#include "inference/normal_mixture.hpp"
#include "inference/posterior.hpp"
#include "models/affine_tree.hpp"
#include "models/conversions.hpp"
#include "models/relu_network.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using namespace detail;

constexpr std::size_t kInputs = 3, kOutputs = 2;

SoftTree make_random_soft_tree(int depth, Random& random) {
  SoftTree tree{.depth = depth};
  const std::size_t leaves = tree.leaf_count();
  tree.W = make_uniform_matrix(leaves - 1, kInputs, random);
  tree.b = to_vector(make_uniform_matrix(1, leaves - 1, random, -0.3, 0.3).values());
  tree.log_gamma = to_vector(make_uniform_matrix(1, depth, random, 0, 2).values());
  tree.leaf_mean = make_uniform_matrix(leaves, kOutputs, random);
  tree.leaf_slope = make_uniform_matrix(leaves * kOutputs, kInputs, random);
  tree.leaf_cholesky = make_uniform_matrix(leaves * kOutputs, kOutputs, random, 0.1, 0.5);
  for (std::size_t l = 0; l < leaves; ++l) tree.leaf_cholesky(l * kOutputs, 1) = 0;
  tree.log_alpha = -0.4;
  return tree;
}

Model make_random_soft_model(std::size_t members, int depth, Random& random) {
  Model model = make_random_tree_model(kInputs, kOutputs, 1, random);
  model.function = SoftEnsemble{};
  model.kind = members == 1 ? ModelKind::soft_tree : ModelKind::forest;
  model.inputs.scaling = {{0.1, -0.2, 0.0}, {0.5, 0.7, 2.0}};
  model.outputs.scaling = {{3.0, -1.0}, {2.0, 0.1}};
  model.get_soft_ensemble().affine_outputs = {true, true};
  if (members > 1) model.get_soft_ensemble().disagreement_scale = 0.6;
  while (model.get_soft_trees().size() < members) {
    model.get_soft_ensemble().trees.push_back(make_random_soft_tree(depth, random));
  }
  check_model(model);
  return model;
}

double evaluate_soft_subtree(const SoftTree& tree, std::size_t node, int level, std::size_t k,
                             VectorView z) {
  if (level == tree.depth) {
    const std::size_t leaf = node - tree.split_count();
    return tree.leaf_mean(leaf, k) + dot(tree.leaf_slope.row(leaf * kOutputs + k), z);
  }
  const double logit = std::exp(tree.log_gamma[level]) * (dot(tree.W.row(node), z) + tree.b[node]);
  return evaluate_soft_subtree(tree, 2 * node + 1, level + 1, k, z) / (1 + std::exp(logit)) +
         evaluate_soft_subtree(tree, 2 * node + 2, level + 1, k, z) / (1 + std::exp(-logit));
}

double compute_reference_mean(const Model& model, std::size_t k, VectorView x) {
  Vector z(kInputs);
  for (std::size_t j = 0; j < kInputs; ++j) {
    z[j] = (x[j] - model.inputs.scaling.mean[j]) / model.inputs.scaling.scale[j];
  }
  double sum = 0.0;
  for (const SoftTree& tree : model.get_soft_trees())
    sum += evaluate_soft_subtree(tree, 0, 0, k, z);
  return model.outputs.scaling.mean[k] +
         model.outputs.scaling.scale[k] * sum / static_cast<double>(model.get_soft_trees().size());
}

TEST(Inference, SoftMeansAndJacobiansMatchTheDefinition) {
  Random random(1);
  for (const int depth : {0, 1, 4}) {
    const Model model = make_random_soft_model(depth == 1 ? 1 : 3, depth, random);
    const Matrix X = make_uniform_matrix(19, kInputs, random, -2, 2);
    for_each_target([&] {
      const Matrix mean = predict(model, X), jacobian = predict_jacobian(model, X);
      for (std::size_t i = 0; i < X.rows(); ++i) {
        for (std::size_t k = 0; k < kOutputs; ++k) {
          EXPECT_NEAR(mean(i, k), compute_reference_mean(model, k, X.row(i)), 1e-13);
          expect_gradient([&](VectorView x) { return compute_reference_mean(model, k, x); },
                          to_vector(X.row(i)), jacobian.row(i).subspan(k * kInputs, kInputs));
        }
      }
    });
  }
}

TEST(Inference, CrispTreesMatchTheScalarRuleExactlyEvenOnSplits) {
  Random random(2);
  Model model = make_random_tree_model(7, 2, 4, random);
  AffineTree& tree = std::get<CrispTree>(model.function).tree;
  const Matrix X = make_uniform_matrix(301, 7, random);
  // Parents come first, so each row that is put on a split stays there.
  std::vector<bool> moved(tree.split_count());
  for (std::size_t i = 0; i < X.rows(); ++i) {
    for (AffineTree::Link link = 0; !AffineTree::is_leaf(link);) {
      if (!moved[link]) tree.thresholds[link] = dot(tree.normals.row(link), X.row(i));
      moved[link] = true;
      link = is_routed_left(tree, link, X.row(i)) ? tree.left[link] : tree.right[link];
    }
  }
  for_each_target([&] {
    const Matrix mean = predict(model, X), jacobian = predict_jacobian(model, X);
    const std::vector<std::int64_t> ids = apply(model, X);
    for (std::size_t i = 0; i < X.rows(); ++i) {
      const std::size_t leaf = route(tree, X.row(i));
      EXPECT_EQ(ids[i], tree.leaf_ids[leaf]);
      EXPECT_EQ(mean(i, 1), evaluate_leaf(tree, leaf, 1, X.row(i)));
      EXPECT_EQ(to_vector(jacobian.row(i).last(7)), to_vector(get_leaf_slope(tree, leaf, 1)));
    }
  });
}

TEST(Inference, AxisAlignedFastPathMatchesScalarRouting) {
  Random random(11);
  Model model = make_random_tree_model(4, 1, 5, random);
  AffineTree& tree = std::get<CrispTree>(model.function).tree;
  const Matrix X = make_uniform_matrix(100, 4, random);
  scale(tree.slopes.values(), 0.0);
  scale(tree.normals.values(), 0.0);
  for (std::size_t s = 0; s < tree.split_count(); ++s) {
    tree.normals(s, random.draw_index(4)) = random.draw_normal();
    tree.thresholds[s] = dot(tree.normals.row(s), X.row(s));
  }
  for_each_target([&] {
    const Matrix mean = predict(model, X);
    for (std::size_t i = 0; i < X.rows(); ++i) {
      EXPECT_EQ(mean(i, 0), evaluate_leaf(tree, route(tree, X.row(i)), 0, X.row(i)));
    }
  });
}

TEST(Inference, UnbalancedTreeRoutesEachRowToItsLeaf) {
  AffineTreeBuilder builder(1, 1);
  Matrix X;
  for (int step = 0; step < 40; ++step) {
    if (step < 39) builder.add_split(Vector{1.0}, step);
    builder.add_leaf({}, Vector{static_cast<double>(step)});
    X.append_row(Vector{static_cast<double>(step * 7 % 40)});
  }
  const Model model = make_imported_model(std::move(builder).finish());
  for_each_target([&] { EXPECT_EQ(predict(model, X), X); });
}

TEST(Inference, NetworksWithSkipsAndBandsMatchTheScalarEvaluator) {
  Random random(3);
  for (const bool skip : {false, true}) {
    Model model = make_random_network_model({3, 7, 6, 5, 2}, skip, random);
    std::get<ReluNetwork>(model.function).hidden[1].bands = {0.0, 0.3, 1.0, 0.1, 0.0, 2.0};
    NetworkEvaluator scalar(*model.get_network());
    const Matrix X = make_uniform_matrix(37, 3, random);
    for_each_target([&] {
      const Matrix mean = predict(model, X), jacobian = predict_jacobian(model, X);
      Vector gradient(3);
      for (std::size_t i = 0; i < X.rows(); ++i) {
        EXPECT_NEAR(mean(i, 1), scalar.evaluate(X.row(i))[1], 1e-13);
        scalar.gradient(1, gradient);
        for (std::size_t j = 0; j < 3; ++j) EXPECT_NEAR(jacobian(i, 3 + j), gradient[j], 1e-13);
      }
    });
  }
}

Model add_network_for_second_output(Model model, Random& random) {
  const Model hinges = make_random_network_model({kInputs, 4, 1}, true, random);
  model.function = HardenedTree{
      model.get_soft_ensemble(),
      {to_affine_tree(model.get_soft_trees()[0], model.inputs.scaling, model.outputs.scaling)},
      PartialNetwork{*hinges.get_network(), {1}}};
  return model;
}

TEST(Inference, AHardenedModelTakesListedOutputsFromItsNetwork) {
  Random random(4);
  const Model soft = make_random_soft_model(1, 3, random);
  const Model model = add_network_for_second_output(soft, random);
  const Matrix X = make_uniform_matrix(20, kInputs, random);
  const Matrix mean = predict(model, X), median = predict_quantile(model, X, Vector{0.5});
  const Matrix from_tree = predict(soft, X, {Routing::hard});
  const Matrix from_network = predict(make_imported_model(*model.get_network()), X);
  for (std::size_t i = 0; i < X.rows(); ++i) {
    EXPECT_EQ(mean(i, 0), from_tree(i, 0));
    EXPECT_EQ(mean(i, 1), from_network(i, 0));
  }
  EXPECT_EQ(to_vector(median.values()), to_vector(mean.values()));
  EXPECT_EQ(predict(model, X, {Routing::soft}), predict(soft, X));
}

TEST(Inference, ResultIsIndependentOfRowPositionLayoutAndThreads) {
  Random random(5);
  const Model model = make_random_soft_model(2, 4, random);
  const Matrix by_columns = make_uniform_matrix(kInputs, 7001, random, -1.02, 1.02);
  const MatrixView X = MatrixView(by_columns).transposed();
  const Matrix mean = predict(model, X, {.threads = 3});
  const Vector density = log_density(model, X, mean, {.threads = 3});
  EXPECT_EQ(mean, predict(model, X.copy(), {.threads = 1}));
  Monitor monitor({.threads = 4});
  parallel_for(40, monitor, [&](std::size_t task, std::size_t) {
    const std::size_t i = task * 179;
    const Matrix alone = predict(model, X.slice_rows(i, 1));
    EXPECT_EQ(to_vector(alone.values()), to_vector(mean.row(i)));
    EXPECT_EQ(log_density(model, X.slice_rows(i, 1), alone)[0], density[i]);
  });
  const MatrixView some = X.slice_rows(0, 2000);
  EXPECT_EQ(sample_y(model, some, {2, 9, {.threads = 1}}),
            sample_y(model, some, {2, 9, {.threads = 3}}));
}

TEST(Inference, ProgressCallbackCancelsPrediction) {
  Random random(6);
  const Model model = make_random_soft_model(4, 6, random);
  const Vector row(kInputs);
  const MatrixView X(row.data(), 2'000'000, kInputs, 0, 1);
  const PredictOptions stop{.threads = 1, .on_progress = [](const Progress&) { return false; }};
  EXPECT_THROW(predict(model, X, stop), Interrupted);
}

TEST(Inference, ExtremeInputsGiveFiniteResultsAndNonFiniteInputsThrow) {
  Random random(7);
  const Model model = make_random_soft_model(2, 5, random);
  Matrix X{{1e3, -1e3, 0}, {1e30, 1e30, -1e30}, {1.7e308, -1.7e308, 1.7e308}, {5e-324, 0, -0.0}};
  const Matrix y(4, kOutputs, 1.0);
  const auto finite = [](VectorView values) {
    return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
  };
  for_each_target([&] {
    EXPECT_TRUE(finite(predict_spread(model, X).total.values()));
    EXPECT_TRUE(finite(predict_jacobian(model, X).values()));
    EXPECT_TRUE(finite(predict_full_cov(model, X).covariance.values()));
    EXPECT_TRUE(finite(predict_quantile(model, X, Vector{0.01, 0.6}).values()));
    EXPECT_TRUE(finite(log_density(model, X, y)));
    for (const double bad : {kInfinity, -kInfinity, std::nan("")}) {
      const Matrix invalid{{0, 0, 0}, {0, -1, bad}};
      EXPECT_TRUE(throws_invalid_input([&] { predict(model, invalid); }, "row 1, column 'x2'"));
    }
  });
}

TEST(Inference, TheGradientOfTheEvidenceMatchesFiniteDifferences) {
  Random random(8);
  const Model forest = make_random_soft_model(2, 3, random);
  const Model hardened =
      add_network_for_second_output(make_random_soft_model(1, 3, random), random);
  const std::vector<std::size_t> observed{1, 0};
  const Matrix y{{2.0, -0.9}};
  const Vector x{0.3, -0.4, 0.2};
  const auto broadcast = [](const Vector& values) {
    RowBlockVectors lines(values.size());
    for (std::size_t j = 0; j < values.size(); ++j) std::ranges::fill(lines[j].at, values[j]);
    return lines;
  };
  const auto check = [&](const Model& model, Routing routing) {
    const Mixture mixture(model, routing, "test");
    Posterior posterior(mixture, observed, {});
    posterior.evaluate(broadcast(x).data(), broadcast({y(0, 1), y(0, 0)}).data());
    RowBlockVectors gradient(kInputs);
    posterior.compute_evidence_gradient(gradient.data());
    expect_gradient(
        [&](VectorView at) { return log_density(model, MatrixView::one_row(at), y, {routing})[0]; },
        x, Vector{gradient[0].at[5], gradient[1].at[5], gradient[2].at[5]});
  };
  for_each_target([&] {
    check(forest, Routing::soft);
    check(forest, Routing::hard);
    check(hardened, Routing::automatic);
  });
}

TEST(Inference, QuantilesOfSeparatedMixturesInvertTheTails) {
  Random random(9);
  for_each_target([&] {
    for (std::size_t count = 1; count < 40; count += 3) {
      NormalMixture mixture(count);
      Vector means, stds;
      const double weight = 1.0 / static_cast<double>(count);
      for (std::size_t c = 0; c < count; ++c) {
        means.push_back(random.draw_uniform(-30, 30));
        stds.push_back(std::pow(10.0, random.draw_uniform(-3, 1)));
        mixture.add(weight, means[c], stds[c], 1 / stds[c], 0.0);
      }
      mixture.finish();
      for (const double q : {1e-200, 1e-9, 0.05, 0.25, 0.5, 0.77, 1 - 1e-12}) {
        const QuantileLevel level(q);
        const double y = mixture.compute_quantile(level);
        double tail = 0.0;
        for (std::size_t c = 0; c < count; ++c) {
          const double z = level.side * (y - means[c]) / stds[c];
          tail += weight * std::erfc(-z / std::numbers::sqrt2) / 2;
        }
        EXPECT_NEAR(tail / level.tail, 1.0, 1e-9) << count << " components, level " << q;
      }
    }
  });
}

TEST(Inference, ConformalIntervalsTakeTheRightRank) {
  Model model = make_step_model();
  const Matrix X{{0.25}};
  EXPECT_TRUE(throws_invalid_input([&] { predict_interval(model, X); }, "held-out"));
  model.report.held_out = HeldOut{9, {1.0}, Matrix{{1, 2, 3, 4, 5, 6, 7, 8, 9}}};
  EXPECT_EQ(predict_interval(model, X, 0.7).hi(0, 0), 7.25);
  EXPECT_EQ(predict_interval(model, X, 0.71).lo(0, 0), -7.75);
  EXPECT_EQ(predict_interval(model, X, 0.9).hi(0, 0), 9.25);
  EXPECT_EQ(predict_interval(model, X, 0.91).lo(0, 0), -kInfinity);
  model.report.held_out->absolute_errors = {{3, 5, 7, 9}};  // Ranks ceil(9 i / 4).
  EXPECT_EQ(predict_interval(model, X, 0.5).hi(0, 0), 5.25);
  EXPECT_EQ(predict_interval(model, X, 0.6).hi(0, 0), 7.25);
}

TEST(Inference, InverseDesignOutperformsRandomSearch) {
  Random random(10);
  const Matrix X = make_uniform_matrix(5000, kInputs, random);
  const Vector targets{3.5, -1.02};
  const MatrixView y(targets.data(), X.rows(), kOutputs, 0, 1);
  for (const Routing routing : {Routing::soft, Routing::hard}) {
    const Model model = make_random_soft_model(1, 3, random);
    const Design design =
        inverse_design(model, {{"y1", targets[1]}, {0, targets[0]}}, {.routing = routing});
    // A crisp optimum may lie on a split, which a gradient search can only approach.
    const double slack = routing == Routing::soft ? 1e-6 : 0.02;
    EXPECT_GE(design.log_density, std::ranges::max(log_density(model, X, y, {routing})) - slack);
    EXPECT_NEAR(design.log_density,
                log_density(model, MatrixView::one_row(design.x), y.slice_rows(0, 1), {routing})[0],
                1e-12);
    EXPECT_LE(max_abs(design.all_x.values()), 1.0);
    EXPECT_EQ(design.shortfall, "");
  }
}

}  // namespace
}  // namespace difftree::testing
