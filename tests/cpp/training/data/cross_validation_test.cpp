#include "training/data/cross_validation.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/random.hpp"
#include "training/data/metrics.hpp"

namespace difftree::detail {
namespace {

Matrix generate_table(std::size_t rows, std::size_t cols, const auto& get_value) {
  Matrix X(rows, cols);
  for (std::size_t e = 0; e < X.size(); ++e) X.data()[e] = get_value(e / cols, e % cols);
  return X;
}

// The full factorial design in lexicographic order.
Matrix generate_grid(std::size_t level_count, std::size_t input_count) {
  const auto power = [&](std::size_t exponent) {
    return static_cast<std::size_t>(std::lround(std::pow(level_count, exponent)));
  };
  return generate_table(power(input_count), input_count, [&](std::size_t i, std::size_t j) {
    return 0.5 * static_cast<double>(i / power(input_count - 1 - j) % level_count);
  });
}

Dataset make_dataset(const Matrix& X) { return {X, MatrixView(X).slice_cols(0, 1)}; }

std::string_view detect_unit(const Matrix& X) { return split_rows(make_dataset(X), 0.2, 0).unit; }

// Checks every splitter. `get_group` maps a row to its true group.
void expect_groups_not_separated(const Dataset& data, const auto& get_group) {
  std::vector<RowSplit> splits = plan_validation(data, 0.1, 1).folds;
  for (std::size_t index = 0; index < 3; ++index)
    splits.push_back(HoldoutSplitter(data, 0.2, 1).split(index, 3));
  RowSplit& first_fold = splits.emplace_back();
  const std::vector<std::uint8_t> folds = assign_folds(data, 3).folds;
  for (std::size_t row = 0; row < folds.size(); ++row)
    (folds[row] == 0 ? first_fold.validation : first_fold.training).push_back(row);
  for (const RowSplit& split : splits) {
    ASSERT_FALSE(split.validation.empty() || split.training.empty());
    EXPECT_EQ(split.training.size() + split.validation.size(), data.X.rows());
    std::set<std::size_t> held_out_groups;
    for (const std::size_t row : split.validation) held_out_groups.insert(get_group(row));
    EXPECT_TRUE(std::ranges::none_of(
        split.training, [&](std::size_t row) { return held_out_groups.contains(get_group(row)); }));
  }
}

TEST(CrossValidation, KeepsReplicatesAndNearReplicatesTogether) {
  Random random(1);
  for (const std::size_t point_count : {20, 700}) {
    for (const std::size_t input_count : {2, 9}) {
      for (const double jitter : {0.0, 1e-6}) {
        const Matrix points = generate_table(point_count, input_count,
                                             [&](auto, auto) { return random.draw_uniform(); });
        const Matrix X =
            generate_table(3 * point_count, input_count, [&](std::size_t i, std::size_t j) {
              return points(i % point_count, j) + jitter * random.draw_normal();
            });
        EXPECT_EQ(detect_unit(X), split_unit::kReplicates);
        expect_groups_not_separated(make_dataset(X),
                                    [&](std::size_t row) { return row % point_count; });
      }
    }
  }
}

TEST(CrossValidation, KeepsLabelledGroupsTogether) {
  Random random(2);
  for (const std::size_t group_count : {2, 7, 600}) {
    const Matrix X = generate_table(1'200, 2, [&](auto, auto) { return random.draw_uniform(); });
    std::vector<std::int64_t> labels(X.rows());
    for (std::size_t row = 0; row < labels.size(); ++row)
      labels[row] = -1'000 * static_cast<std::int64_t>(row % group_count);
    Dataset data = make_dataset(X);
    data.groups = labels;
    if (group_count == 2) {
      EXPECT_EQ(plan_validation(data, 0.1, 0).folds.size(), 2U);
    } else {
      expect_groups_not_separated(data, [&](std::size_t row) { return row % group_count; });
    }
  }
}

TEST(CrossValidation, TimeSeriesFoldsAreContiguousAndSeparatedByAGap) {
  Random random(3);
  for (const double correlation : {0.95, 0.995}) {
    for (const std::size_t input_count : {1, 4}) {
      Vector state(input_count);
      const Matrix X = generate_table(1'000, input_count, [&](std::size_t, std::size_t j) {
        return state[j] = correlation * state[j] + random.draw_normal();
      });
      const ValidationPlan plan = plan_validation(make_dataset(X), 0.1, 0);
      ASSERT_EQ(plan.folds.size(), 5U);
      for (const RowSplit& fold : plan.folds) {
        EXPECT_EQ(fold.unit, split_unit::kTimeBlocks);
        const auto range = std::ranges::minmax(fold.validation);
        EXPECT_EQ(range.max - range.min + 1, fold.validation.size());
        EXPECT_TRUE(std::ranges::all_of(fold.training, [&](std::size_t row) {
          return row + 20 < range.min || row > range.max + 20;
        }));
      }
    }
  }
}

TEST(CrossValidation, IndependentSortedAndGriddedRowsAreSplitByRow) {
  Random random(4);
  for (const std::size_t row_count : {100, 400, 3'000}) {
    Vector key(row_count);
    for (double& value : key) value = random.draw_uniform(-1, 1);
    std::ranges::sort(key);
    const auto expect_rows = [&](const char* name, std::size_t input_count, const auto& get_value) {
      EXPECT_EQ(detect_unit(generate_table(row_count, input_count, get_value)), split_unit::kRows)
          << name << ", " << row_count << " rows";
    };
    expect_rows("uniform", 3, [&](auto, auto) { return random.draw_uniform(); });
    expect_rows("dummy columns", 3, [&](auto, std::size_t j) {
      return j == 0 ? random.draw_uniform() : static_cast<double>(random.draw_index(2));
    });
    expect_rows("sorted powers", 3,
                [&](std::size_t i, std::size_t j) { return std::pow(key[i], j + 1); });
    expect_rows("sorted collinear", 3,
                [&](std::size_t i, auto) { return key[i] + 0.02 * random.draw_normal(); });
    expect_rows("two regimes", 1, [&](std::size_t i, auto) {
      return (2 * i < row_count ? 0 : 8) + random.draw_uniform();
    });
  }
  for (const Matrix& grid : {generate_grid(50, 2), generate_grid(16, 3)}) {
    EXPECT_EQ(detect_unit(grid), split_unit::kRows);
    EXPECT_TRUE(split_by_factor_level(grid, split_rows(make_dataset(grid), 0, 0).training).empty());
  }
}

TEST(CrossValidation, LevelSplitsHoldOutAnInteriorLevelOfEachFactor) {
  const Matrix X = generate_grid(3, 4);
  const std::vector<RowSplit> splits =
      split_by_factor_level(X, split_rows(make_dataset(X), 0, 0).training);
  ASSERT_EQ(splits.size(), 4U);
  for (std::size_t j = 0; j < 4; ++j) {
    EXPECT_EQ(splits[j].validation.size(), 27U);
    for (const std::size_t row : splits[j].validation) EXPECT_EQ(X(row, j), 0.5);
  }
}

TEST(HeldOut, KeepsEvenlySpacedOrderStatistics) {
  Matrix errors(2'500, 1);
  for (std::size_t i = 0; i < errors.rows(); ++i) errors(i, 0) = i - 2'500.0;
  const HeldOut summary = *summarize_held_out(errors);
  EXPECT_EQ(summary.rows, 2'500);
  ASSERT_EQ(summary.absolute_errors.cols(), 1'000U);
  EXPECT_EQ(summary.absolute_errors(0, 0), 3.0);
  EXPECT_EQ(summary.absolute_errors(0, 999), 2'500.0);
}

}  // namespace
}  // namespace difftree::detail
