#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "base/random.hpp"
#include "base/vectors.hpp"
#include "difftree/fit_cart.hpp"
#include "training/screening/trimmed_regression.hpp"

namespace difftree::detail {
namespace {

// Input 0 has three levels, so that split values have ties.
Matrix make_screening_inputs(std::size_t row_count, Random& random) {
  Matrix X(row_count, 3);
  for (std::size_t i = 0; i < row_count; ++i) {
    X(i, 0) = random.draw_index(3);
    X(i, 1) = random.draw_uniform(300, 400);
    X(i, 2) = random.draw_uniform(0, 1);
  }
  return X;
}

TEST(NeighborIndex, MatchesBruteForceSearch) {
  Random random(0);
  for (const std::size_t row_count : {12, 700, 10'000}) {
    const Matrix X = make_screening_inputs(row_count, random);
    std::vector<std::size_t> rows(row_count);
    std::iota(rows.begin(), rows.end(), 0);
    const NeighborIndex index(X, rows, 5);
    for (std::size_t query = 0; query < 5; ++query) {
      Vector distances(row_count);
      for (std::size_t i = 0; i < row_count; ++i) {
        for (std::size_t axis = 0; axis < 3; ++axis) {
          distances[i] += square(index.get_coordinate(i, axis) - index.get_coordinate(query, axis));
        }
      }
      std::vector<std::size_t> expected = rows;
      std::ranges::sort(expected, {}, [&](std::size_t i) { return distances[i]; });
      EXPECT_EQ(index.find_neighbors(query, 10),
                std::vector(expected.begin() + 1, expected.begin() + 11));
    }
  }
}

TEST(TrimmedRegression, RecoversQuadraticDespiteOutliers) {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    Random random(seed);
    const Matrix X = make_screening_inputs(80, random);
    std::vector<std::size_t> rows(80);
    std::iota(rows.begin(), rows.end(), 0);
    Vector targets(80);
    for (std::size_t i = 0; i < 80; ++i) targets[i] = X(i, 0) * X(i, 2) + square(X(i, 1) / 100);
    const double expected = targets[0];
    targets[7] += 1e6;
    targets[30] -= 20;
    const TrimmedFit fit =
        TrimmedRegression(NeighborIndex(X, rows, 5), rows, 0, 2).fit(targets, 0.01, {});
    EXPECT_EQ(fit.trimmed_indices, (std::vector<std::size_t>{7, 30}));
    EXPECT_NEAR(fit.intercept, expected, 1e-3);
  }
}

TEST(OutlierScreening, ReportsEachReasonAndHonorsKeepRows) {
  Random random(1);
  Matrix X = make_screening_inputs(300, random), y(300, 1);
  for (std::size_t i = 0; i < 300; ++i) y(i, 0) = 1 + X(i, 0) + square(X(i, 2));
  X(3, 2) = -999;
  X(40, 1) *= 10;
  y(90, 0) *= 10;
  Dataset data{X, y};
  const Model model = fit_cart(data);
  std::vector<std::pair<std::int64_t, std::string>> cells;
  for (const Outlier& outlier : model.report.findings.outliers)
    cells.emplace_back(outlier.row, outlier.reason);
  EXPECT_EQ(cells, (decltype(cells){{3, "sentinel"}, {40, "isolated"}, {90, "residual"}}));
  EXPECT_LE(model.inputs.box->hi[1], 400);
  EXPECT_EQ(model_from_json(model_to_json(model)), model);
  data.keep_rows = {40};
  EXPECT_EQ(fit_cart(data).inputs.box->hi[1], X(40, 1));
}

}  // namespace
}  // namespace difftree::detail
