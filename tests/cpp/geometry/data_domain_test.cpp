// The domain that every fitter derives from the inputs alone.

#include <algorithm>
#include <numeric>

#include "difftree/domain.hpp"
#include "support/testing.hpp"
#include "training/data/standardization.hpp"

namespace difftree::testing {
namespace {

using DomainFlags = std::vector<std::uint8_t>;

Model create_domain_model(const Matrix& X, VectorView weights = {}) {
  const Matrix y(X.rows(), 1);
  return detail::create_model(ModelKind::hinge, {.X = X, .y = y, .weights = weights});
}

double compute_inside_fraction(const Model& model, const Matrix& X) {
  return static_cast<double>(std::ranges::count(in_domain(model, X), 1)) / X.rows();
}

// Uniform on the simplex, rounded to multiples of `step` unless that is 0.
Matrix sample_fractions(std::size_t row_count, std::size_t component_count, double step,
                        detail::Random& random) {
  Matrix X(row_count, component_count);
  for (std::size_t i = 0; i < row_count; ++i) {
    for (double& value : X.row(i)) value = -std::log1p(-random.draw_uniform());
    const double total = std::reduce(X.row(i).begin(), X.row(i).end());
    for (double& value : X.row(i)) {
      value = step > 0 ? std::round(value / total / step) * step : value / total;
    }
  }
  return X;
}

TEST(DataDomain, UniformDesignKeepsItsBox) {
  detail::Random random(1);
  for (int repetition = 0; repetition < 10; ++repetition) {
    for (const std::size_t n : {3, 12, 30, 200, 6000}) {
      for (const std::size_t p : {1, 2, 3, 8, 25}) {
        EXPECT_TRUE(
            create_domain_model(make_uniform_matrix(n, p, random)).inputs.domain.is_whole_box())
            << n << " x " << p;
      }
    }
  }
}

TEST(DataDomain, ReplicatedUniformDesignKeepsItsBox) {
  detail::Random random(5);
  for (const std::size_t p : {2, 3, 6}) {
    const Matrix settings = make_uniform_matrix(15, p, random);
    Matrix X;
    for (std::size_t i = 0; i < 600; ++i) X.append_row(settings.row(i % settings.rows()));
    EXPECT_TRUE(create_domain_model(X).inputs.domain.is_whole_box()) << p;
  }
}

TEST(DataDomain, FactorialGridKeepsItsBox) {
  detail::Random random(6);
  for (const Vector& levels : {Vector{0, 100}, Vector{0, 50, 100}, Vector{1, 2, 5, 10, 100}}) {
    for (const std::size_t p : {2, 3, 5}) {
      for (const double jitter : {0.0, 0.5}) {
        Matrix X(static_cast<std::size_t>(std::pow(levels.size(), p)), p);
        for (std::size_t i = 0; i < X.rows(); ++i) {
          for (std::size_t j = 0, code = i; j < p; ++j, code /= levels.size()) {
            X(i, j) = levels[code % levels.size()] + jitter * random.draw_uniform();
          }
        }
        EXPECT_TRUE(create_domain_model(X).inputs.domain.is_whole_box())
            << levels.size() << " levels, " << p << " inputs, jitter " << jitter;
      }
    }
  }
}

TEST(DataDomain, FollowsBandInExtremeUnits) {
  detail::Random random(2);
  for (const std::size_t n : {60, 9000}) {
    Matrix X = make_uniform_matrix(n, 4, random);
    for (std::size_t i = 0; i < n; ++i) {
      X(i, 1) = 1e9 + X(i, 0) + 0.1 * X(i, 1);
      X(i, 0) *= 1e-12;
      X(i, 3) = 0.1;
    }
    const Model model = create_domain_model(X);
    EXPECT_EQ(compute_inside_fraction(model, X), 1);
    const Matrix probes{{0.5e-12, 1e9 + 0.5, 0, 0.1}, {0.5e-12, 1e9, 0, 0.1}, {0, 1e9, 0, 0.2}};
    EXPECT_EQ(in_domain(model, probes), (DomainFlags{1, 0, 0}));
  }
}

TEST(DataDomain, KeepsSumOfFractions) {
  detail::Random random(3);
  for (const std::size_t n : {6, 12, 60, 5000}) {
    for (const std::size_t p : {3, 5, 10}) {
      for (const double step : {0.0, 0.001}) {
        const Matrix X = sample_fractions(n, p, step, random);
        const Model model = create_domain_model(X);
        EXPECT_EQ(compute_inside_fraction(model, X), 1);
        for (const double factor : {0.99, 1.01}) {
          Matrix scaled = X;
          for (double& value : scaled.values()) value *= factor;
          EXPECT_EQ(compute_inside_fraction(model, scaled), 0) << n << " x " << p << ", " << step;
        }
      }
    }
  }
}

TEST(DataDomain, KeepsTwoEqualitiesBesideFreeInput) {
  detail::Random random(7);
  for (const std::size_t n : {20, 300}) {
    Matrix X = make_uniform_matrix(n, 7, random);
    for (std::size_t i = 0; i < n; ++i) {
      X(i, 2) = X(i, 0) + X(i, 1);
      X(i, 5) = 40 * X(i, 3) - 0.37 * X(i, 4);
    }
    const Model model = create_domain_model(X);
    EXPECT_EQ(in_domain(model, Matrix{{0.1, 0.2, 0.3, 0.1, 0, 4, 0},
                                      {0.1, 0.2, 0.31, 0.1, 0, 4, 0},
                                      {0.1, 0.2, 0.3, 0.1, 0, 4.1, 0}}),
              (DomainFlags{1, 0, 0}));
  }
}

TEST(DataDomain, ExcludesGapBetweenRegimes) {
  detail::Random random(8);
  for (const std::size_t n : {150, 20'000}) {
    for (const std::size_t p : {1, 2, 6}) {
      Matrix X = make_uniform_matrix(n, p, random);
      for (std::size_t i = 0; i < n; ++i) X(i, 0) += std::copysign(0.5, X(i, 0));
      const Model model = create_domain_model(X);
      EXPECT_EQ(compute_inside_fraction(model, X), 1);
      EXPECT_EQ(model.inputs.domain.regions.size(), 2);
      EXPECT_EQ(compute_inside_fraction(model, make_uniform_matrix(50, p, random, -0.3, 0.3)), 0);
    }
  }
}

TEST(DataDomain, FollowsOneFactorAtATimeDesign) {
  for (const std::size_t p : {2, 6, 20}) {
    for (const std::size_t level_count : {3, 9}) {
      Matrix X(p * level_count, p, 0.5);
      for (std::size_t i = 0; i < X.rows(); ++i) {
        X(i, i / level_count) = (i % level_count) / (level_count - 1.0);
      }
      const Model model = create_domain_model(X);
      EXPECT_EQ(compute_inside_fraction(model, X), 1);
      Matrix probes(2, p, 0.5);
      probes(0, 0) = probes(1, 0) = probes(1, 1) = 0.93;
      EXPECT_EQ(in_domain(model, probes), (DomainFlags{1, 0})) << p << ", " << level_count;
    }
  }
}

TEST(DataDomain, FollowsCurveAndContainsNewRowsFromIt) {
  detail::Random random(9);
  for (const std::size_t p : {2, 3, 6}) {
    const auto sample_circle = [&](std::size_t n) {
      Matrix X = make_uniform_matrix(n, p, random, -0.03, 0.03);
      for (std::size_t i = 0; i < n; ++i) {
        const double angle = random.draw_uniform(0, 6.28);
        for (std::size_t j = 0; j < p; ++j) X(i, j) += std::sin(angle + 1.3 * j);
      }
      return X;
    };
    const Matrix X = sample_circle(600);
    const Model model = create_domain_model(X);
    EXPECT_EQ(compute_inside_fraction(model, X), 1);
    EXPECT_GT(compute_inside_fraction(model, sample_circle(500)), 0.85) << p;
    EXPECT_EQ(compute_inside_fraction(model, Matrix(1, p)), 0) << p;
  }
}

TEST(DataDomain, IgnoresRowsOfWeightZero) {
  detail::Random random(4);
  const Matrix X = make_uniform_matrix(500, 2, random);
  Vector weights(X.rows());
  for (std::size_t i = 0; i < X.rows(); ++i) weights[i] = X(i, 0) + X(i, 1) < 0 ? 1 : 0;
  EXPECT_EQ(in_domain(create_domain_model(X, weights), Matrix{{-0.3, -0.3}, {0.3, 0.3}}),
            (DomainFlags{1, 0}));
}

}  // namespace
}  // namespace difftree::testing
