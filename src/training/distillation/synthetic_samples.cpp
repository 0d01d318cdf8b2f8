#include "training/distillation/synthetic_samples.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/products.hpp"
#include "training/data/indicator_columns.hpp"
#include "training/data/row_groups.hpp"

namespace difftree::detail {
namespace {

// The mean number of inputs in which a jittered point differs from its row.
constexpr std::size_t kRedrawnInputCount = 2;

void center_and_normalize(VectorSpan values) {
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
  for (double& value : values) value -= mean;
  const double length = norm(values);
  scale(values, length > 1e-9 ? 1 / length : 0.0);
}

// For each column, the end of its group of indicators. Any other column is a group of its own.
std::vector<std::size_t> find_column_group_ends(const Matrix& X) {
  std::vector<std::size_t> ends(X.cols());
  std::iota(ends.begin(), ends.end(), 1);
  for (const auto [first, count] : find_indicator_groups(X))
    std::fill_n(&ends[first], count, first + count);
  return ends;
}

class InputSampler {
 public:
  InputSampler(const ScaledRows& rows, Random& random)
      : rows_(rows),
        random_(random),
        group_ends_(find_column_group_ends(rows.X)),
        cell_indices_(rows.size()) {
    std::vector<std::size_t> all_rows(rows.size());
    std::iota(all_rows.begin(), all_rows.end(), 0);
    partition(all_rows, 0);
  }

  // Draws a point from the cell of `row`.
  void draw(std::size_t row, const DistillationOptions& options, VectorSpan x) {
    const Cell& cell = cells_[cell_indices_[row]];
    const bool is_jittered = options.jitter_fraction > 0 && x.size() > kRedrawnInputCount &&
                             random_.draw_uniform() < options.jitter_fraction;
    for (std::size_t j = 0; j < x.size(); ++j) {
      const std::size_t count = group_ends_[j] - j;
      if (is_jittered && random_.draw_index(x.size()) >= kRedrawnInputCount) {
        std::ranges::copy(rows_.X.row(row).subspan(j, count), x.subspan(j).begin());
        j += count - 1;
        continue;
      }
      if (count > 1) {
        draw_indicators(cell, j, options, x.subspan(j, count));
        j += count - 1;
        continue;
      }
      const VectorView sorted = cell.sorted_columns.row(j);
      if (options.tail_length > 0 && random_.draw_index(sorted.size() + 1) < 2) {
        x[j] = draw_tail_value(sorted, options.tail_length);
        continue;
      }
      // Interpolation between consecutive order statistics, which preserves most tied values.
      const std::size_t rank = random_.draw_index(sorted.size() - 1);
      x[j] =
          random_.draw_uniform() < options.uniform_fraction
              ? random_.draw_uniform(sorted.front(), sorted.back())
              : random_.draw_uniform(sorted[rank], sorted[std::min(rank + 1, sorted.size() - 1)]);
    }
  }

 private:
  struct Cell {
    std::vector<std::size_t> rows;
    Matrix sorted_columns;  // (q, rows in the cell)
  };

  // The indicators of one row, or rarely a blend of two, which is the analogue of a uniform draw.
  void draw_indicators(const Cell& cell, std::size_t first, const DistillationOptions& options,
                       VectorSpan indicators) {
    const double blend =
        random_.draw_uniform() < square(options.uniform_fraction) ? random_.draw_uniform() : 0.0;
    std::ranges::fill(indicators, 0.0);
    for (const double weight : {1 - blend, blend}) {
      const std::size_t row = cell.rows[random_.draw_index(cell.rows.size())];
      add_scaled(indicators, weight, rows_.X.row(row).subspan(first));
    }
  }

  // A tied extreme, such as the outer level of a design, is never exceeded.
  double draw_tail_value(VectorView sorted, double tail_length) {
    const std::size_t last = sorted.size() - 1, gap_count = std::min<std::size_t>(last, 8);
    const bool is_lower = random_.draw_index(2) == 0;
    const auto get_from_end = [&](std::size_t rank) {
      return sorted[is_lower ? rank : last - rank];
    };
    if (last == 0 || get_from_end(1) == get_from_end(0)) return get_from_end(0);
    const double spacing = (get_from_end(0) - get_from_end(gap_count)) / gap_count;
    return get_from_end(0) + tail_length * spacing * random_.draw_uniform();
  }

  // The columns are the inputs, then the weight if there is one.
  double get_value(std::size_t row, std::size_t column) const {
    return column < rows_.X.cols() ? rows_.X(row, column) : rows_.weights[row];
  }

  // One of the two columns whose values or squares are most correlated, if that is significant.
  std::optional<std::size_t> find_dependent_column(std::span<const std::size_t> cell) {
    // In standard errors. A false positive costs only one unnecessary split.
    constexpr double kSignificantCorrelation = 3.7;
    constexpr std::size_t kMaxTestedRowCount = 2'000;
    Matrix values(std::min(cell.size(), kMaxTestedRowCount),
                  rows_.X.cols() + (rows_.weights.empty() ? 0 : 1));
    for (std::size_t e = 0; e < values.size(); ++e) {
      values.data()[e] = get_value(cell[e / values.cols()], e % values.cols());
    }
    const Matrix z = normalize_values_and_squares(values);
    const Matrix correlations = multiply(z, MatrixView(z).transposed());
    std::optional<std::size_t> column;
    double max_correlation = kSignificantCorrelation / std::sqrt(values.rows());
    for (std::size_t a = 0; a < z.rows(); ++a) {
      for (std::size_t b = 0; b < a - a % 2; ++b) {
        if (std::abs(correlations(a, b)) <= max_correlation || a / 2 < group_ends_[b / 2]) continue;
        max_correlation = std::abs(correlations(a, b));
        column = (random_.draw_index(2) == 0 ? a : b) / 2;
      }
    }
    return column;
  }

  void partition(std::span<std::size_t> cell, std::size_t depth) {
    constexpr std::size_t kMaxDepth = 40;
    if (const auto column = depth < kMaxDepth ? find_dependent_column(cell) : std::nullopt) {
      double mean = 0.0;
      for (const std::size_t row : cell) mean += get_value(row, *column) / cell.size();
      const auto middle = std::partition(cell.begin(), cell.end(), [&](std::size_t row) {
        return get_value(row, *column) < mean;
      });
      if (middle != cell.begin() && middle != cell.end()) {
        partition({cell.begin(), middle}, depth + 1);
        partition({middle, cell.end()}, depth + 1);
        return;
      }
    }
    for (const std::size_t row : cell) cell_indices_[row] = cells_.size();
    Matrix sorted = MatrixView(MatrixView(rows_.X).copy_rows(cell)).transposed().copy();
    for (std::size_t j = 0; j < sorted.rows(); ++j) std::ranges::sort(sorted.row(j));
    cells_.push_back({{cell.begin(), cell.end()}, std::move(sorted)});
  }

  const ScaledRows& rows_;
  Random& random_;
  std::vector<std::size_t> group_ends_;    // For each input.
  std::vector<std::size_t> cell_indices_;  // For each row.
  std::vector<Cell> cells_;
};

}  // namespace

Matrix draw_sample_points(const ScaledRows& rows, const DistillationOptions& options,
                          Random& random) {
  InputSampler sampler(rows, random);
  Matrix points(options.sample_count, rows.X.cols());
  for (std::size_t i = 0; i < points.rows(); ++i)
    sampler.draw(i % rows.size(), options, points.row(i));
  return points;
}

ScaledRows build_distillation_dataset(const ScaledRows& rows, const SmoothRegressor& teacher,
                                      const DistillationOptions& options, Random& random,
                                      Monitor& monitor) {
  const Matrix points = draw_sample_points(rows, options, random);
  std::vector<std::uint64_t> keys(points.rows());
  for (std::size_t i = 0; i < points.rows(); ++i) keys[i] = hash_row(points, i, 0);
  const Matrix labels = teacher.predict(points, monitor);

  ScaledRows dataset{Matrix(0, rows.X.cols()), Matrix(0, rows.y.cols())};
  const auto append = [&](VectorView x, VectorView y, double weight) {
    dataset.X.append_row(x);
    dataset.y.append_row(y);
    if (!rows.weights.empty()) dataset.weights.push_back(weight);
  };
  // Duplicates would make a leaf on a few points appear well supported.
  const std::vector<std::size_t> first_copies = find_first_occurrences(keys);
  for (std::size_t i = 0; i < points.rows(); ++i) {
    if (first_copies[i] != i) continue;
    append(points.row(i), labels.row(i), rows.get_weight(i % rows.size()));
  }
  for (std::size_t i = 0; i < rows.size() && options.appends_real_rows; ++i) {
    append(rows.X.row(i), rows.y.row(i), rows.get_weight(i));
  }
  return dataset;
}

Matrix normalize_values_and_squares(MatrixView values) {
  const std::size_t n = values.rows();
  Matrix powers(2 * values.cols(), n);
  for (std::size_t c = 0; c < values.cols(); ++c) {
    values.transposed().copy_row(c, powers.row(2 * c));
    center_and_normalize(powers.row(2 * c));
    for (std::size_t i = 0; i < n; ++i) powers(2 * c + 1, i) = n * square(powers(2 * c, i));
    center_and_normalize(powers.row(2 * c + 1));
  }
  return powers;
}

}  // namespace difftree::detail
