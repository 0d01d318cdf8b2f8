#include "training/data/row_structure.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "base/random.hpp"
#include "base/vectors.hpp"
#include "training/data/row_groups.hpp"

namespace difftree::detail {
namespace {

// Each statistic reads about this many rows, whatever the size of the table.
constexpr std::size_t kStatisticSampleSize = 512;
// A grid with more levels is dense enough for its rows to represent the points between them.
constexpr std::size_t kMaxLevelCount = 15;

// Ascending positions in [0, count): all, or one at random from each of equal intervals, which
// unlike a fixed stride cannot alias with the period of a grid.
std::vector<std::size_t> sample_positions(std::size_t count) {
  std::vector<std::size_t> positions(std::min(count, kStatisticSampleSize));
  Random random(0x5a3b);
  for (std::size_t s = 0; s < positions.size(); ++s) {
    const std::size_t first = s * count / positions.size(),
                      end = (s + 1) * count / positions.size();
    positions[s] = first + random.draw_index(end - first);
  }
  return positions;
}

double estimate_variance(MatrixView X, std::span<const std::size_t> rows,
                         const std::vector<std::size_t>& positions, std::size_t input) {
  double sum = 0.0, square_sum = 0.0;
  for (const std::size_t i : positions) {
    const double offset = X(rows[i], input) - X(rows[positions[0]], input);
    sum += offset;
    square_sum += square(offset);
  }
  return std::max(square_sum / positions.size() - square(sum / positions.size()), 0.0);
}

// Distances between rows, in standard deviations of the inputs.
class NearReplicateDetector {
 public:
  NearReplicateDetector(MatrixView X, std::span<const std::size_t> rows) : X_(X), rows_(rows) {
    const std::vector<std::size_t> positions = sample_positions(rows.size());
    for (std::size_t j = 0; j < X.cols(); ++j) {
      const double variance = estimate_variance(X, rows, positions, j);
      if (!(variance > 0)) continue;
      inputs_.push_back(j);
      if (list_factor_levels(X, rows, j).size() != 2) ++graded_input_count_;
      inverse_scales_.push_back(1 / std::sqrt(variance));
    }
  }

  // A distance above those within clusters and below those between them; 0 if there is none.
  double estimate_radius() const {
    constexpr std::size_t kProbeCount = 32, kMinClusteredProbeCount = 8;
    if (inputs_.empty()) return 0.0;
    const std::vector<std::size_t> sample = select_local_sample();
    Matrix points(sample.size(), inputs_.size());
    for (std::size_t e = 0; e < points.size(); ++e) {
      points.data()[e] = get_coordinate(sample[e / points.cols()], e % points.cols());
    }
    const std::size_t probe_count = std::min(kProbeCount, sample.size());
    // Independent points on a line, the worst case, have a gap of ratio 3 at 45% of the probes and
    // one of ratio 20 at 5%.
    constexpr double kGapRatio = 3.0, kWideGapRatio = 20.0;
    Vector radii;
    std::size_t wide_gap_count = 0;
    for (std::size_t probe = 0; probe < probe_count; ++probe) {
      const auto [lower, upper] = find_distance_gap(points, probe * sample.size() / probe_count);
      if (upper > kGapRatio * lower) radii.push_back(std::sqrt(lower * upper));
      if (upper > kWideGapRatio * lower) ++wide_gap_count;
    }
    const bool is_mostly_clustered =
        radii.size() >= std::max(kMinClusteredProbeCount, 3 * probe_count / 4);
    if (!is_mostly_clustered && wide_gap_count < kMinClusteredProbeCount) return 0.0;
    std::ranges::sort(radii);
    return radii[radii.size() / 2];
  }

  // Links rows within `radius` that share a cell of one of several randomly shifted grids.
  std::vector<std::size_t> link_rows(double radius) const {
    constexpr int kGridCount = 12;
    std::vector<std::size_t> parents(rows_.size());
    std::iota(parents.begin(), parents.end(), 0);
    const auto find_root = [&](std::size_t i) {
      while (parents[i] != i) i = parents[i] = parents[parents[i]];
      return i;
    };
    const double cell_width = radius * std::sqrt(inputs_.size());
    std::vector<std::uint64_t> cells(rows_.size());
    Vector shifts(inputs_.size());
    Random random(0x9a1d);
    for (int grid = 0; grid < kGridCount; ++grid) {
      for (double& shift : shifts) shift = random.draw_uniform();
      for (std::size_t i = 0; i < rows_.size(); ++i) {
        cells[i] = 0;
        for (std::size_t c = 0; c < inputs_.size(); ++c) {
          const double index = std::floor(get_coordinate(i, c) / cell_width + shifts[c]);
          cells[i] = mix_bits(cells[i] ^ std::bit_cast<std::uint64_t>(index));
        }
      }
      const std::vector<std::size_t> first_in_cell = find_first_occurrences(cells);
      bool linked = false;
      for (std::size_t i = 0; i < rows_.size(); ++i) {
        const std::size_t a = find_root(i), b = find_root(first_in_cell[i]);
        if (a == b || compute_squared_distance(i, first_in_cell[i]) > square(radius)) continue;
        parents[std::max(a, b)] = std::min(a, b);
        linked = true;
      }
      if (!linked) break;
    }
    for (std::size_t i = 0; i < parents.size(); ++i) parents[i] = find_root(i);
    return parents;
  }

 private:
  double get_coordinate(std::size_t i, std::size_t c) const {
    return (X_(rows_[i], inputs_[c]) - X_(rows_[0], inputs_[c])) * inverse_scales_[c];
  }

  double compute_squared_distance(std::size_t a, std::size_t b) const {
    double sum = 0.0;
    for (std::size_t c = 0; c < inputs_.size(); ++c)
      sum += square(get_coordinate(a, c) - get_coordinate(b, c));
    return sum;
  }

  // The rows of one cell of a k-d partition. A random sample would omit a row's replicates.
  std::vector<std::size_t> select_local_sample() const {
    std::vector<std::size_t> sample(rows_.size());
    std::iota(sample.begin(), sample.end(), 0);
    const std::size_t center = sample.size() / 3;
    for (std::size_t depth = 0; sample.size() > kStatisticSampleSize && depth < 64 + inputs_.size();
         ++depth) {
      const std::size_t c = depth % inputs_.size();
      double threshold = 0.0;
      for (const std::size_t s : sample_positions(sample.size())) {
        threshold += get_coordinate(sample[s], c) / kStatisticSampleSize;
      }
      const bool keep_lower = get_coordinate(center, c) < threshold;
      std::erase_if(
          sample, [&](std::size_t i) { return (get_coordinate(i, c) < threshold) != keep_lower; });
    }
    sample.resize(std::min(sample.size(), kStatisticSampleSize));
    return sample;
  }

  // The consecutive pair with the largest ratio among the sorted distances from one point to the
  // others, of which the first is short enough for replicates. (1, 1) if there is none.
  std::pair<double, double> find_distance_gap(const Matrix& points, std::size_t probe) const {
    constexpr double kMaxDistancePerInput = 0.15;
    const double limit = square(kMaxDistancePerInput) * graded_input_count_;
    Vector squared_distances;
    double next_distance = kInfinity;
    for (std::size_t i = 0; i < points.rows(); ++i) {
      double sum = 0.0;
      for (std::size_t c = 0; c < points.cols(); ++c)
        sum += square(points(i, c) - points(probe, c));
      if (sum > limit) next_distance = std::min(next_distance, sum);
      if (sum <= limit && sum > 0) squared_distances.push_back(sum);
    }
    if (next_distance < kInfinity) squared_distances.push_back(next_distance);
    std::ranges::sort(squared_distances);
    std::pair gap(1.0, 1.0);
    for (std::size_t k = 1; k < squared_distances.size(); ++k) {
      const double lower = std::sqrt(squared_distances[k - 1]),
                   upper = std::sqrt(squared_distances[k]);
      if (upper * gap.first > gap.second * lower) gap = {lower, upper};
    }
    return gap;
  }

  MatrixView X_;
  std::span<const std::size_t> rows_;
  std::vector<std::size_t> inputs_;  // Those that vary.
  Vector inverse_scales_;
  std::size_t graded_input_count_ = 0;  // Replicates cannot differ in a two-valued input.
};

// One input as a sequence in row order.
struct SeriesStatistics {
  double autocorrelation = 0.0;  // At lag 1.
  double long_lag_autocorrelation = 0.0;
  // How often a change over many rows is larger than one step, minus how often it is smaller,
  // as a fraction of both: 0 for independent noise about a few shifts of the mean.
  double lag_growth = 0.0;
  // mean(|step|)^2 / mean(step^2): 1 for a constant step, 0.64 for Gaussian steps, and near 0 for
  // the rare jumps of a grid's axis.
  double step_uniformity = 0.0;
  double reversal_fraction = 0.0;  // Of consecutive steps with opposite signs.
  bool is_monotone = false;        // In the means of equal parts of the sequence.
};

// `growth_lag` and `long_lag` are those of lag_growth and long_lag_autocorrelation.
SeriesStatistics compute_series_statistics(MatrixView X, std::span<const std::size_t> rows,
                                           const std::vector<std::size_t>& positions,
                                           std::size_t input, std::size_t growth_lag,
                                           std::size_t long_lag) {
  const double variance = estimate_variance(X, rows, positions, input), count = positions.size();
  if (!(variance > 0)) return {};
  constexpr std::size_t kPartCount = 10;
  std::array<double, kPartCount> part_sums{};
  const std::size_t part_size = positions.size() / kPartCount;
  double absolute_sum = 0.0, square_sum = 0.0, long_square_sum = 0.0;
  double reversal_count = 0.0, larger_count = 0.0, smaller_count = 0.0;
  for (std::size_t s = 0; s < positions.size(); ++s) {
    const auto get_value = [&](std::size_t lag) { return X(rows[positions[s] + lag], input); };
    const double step = get_value(1) - get_value(0), change = get_value(growth_lag) - get_value(0);
    absolute_sum += std::abs(step);
    square_sum += square(step);
    long_square_sum += square(get_value(long_lag) - get_value(0));
    reversal_count += step * (get_value(2) - get_value(1)) < 0 ? 1 : 0;
    larger_count += std::abs(change) > std::abs(step) ? 1 : 0;
    smaller_count += std::abs(change) < std::abs(step) ? 1 : 0;
    if (s / part_size < kPartCount) part_sums[s / part_size] += get_value(0);
  }
  return {1 - square_sum / (2 * count * variance),
          1 - long_square_sum / (2 * count * variance),
          (larger_count - smaller_count) / std::max(larger_count + smaller_count, 1.0),
          square_sum > 0 ? square(absolute_sum) / (count * square_sum) : 0.0,
          reversal_count / count,
          std::ranges::is_sorted(part_sums) || std::ranges::is_sorted(part_sums, std::greater())};
}

}  // namespace

std::vector<std::size_t> cluster_near_replicates(MatrixView X, std::span<const std::size_t> rows) {
  const NearReplicateDetector detector(X, rows);
  const double radius = detector.estimate_radius();
  return radius > 0 ? detector.link_rows(radius) : std::vector<std::size_t>();
}

std::size_t count_time_blocks(MatrixView X, std::span<const std::size_t> rows) {
  constexpr std::size_t kMinRowCount = 50;
  // The second count applies if the inputs decorrelate within a fifth of a block of that size.
  constexpr std::size_t kBlockCount = 10, kLongSeriesBlockCount = 100;
  if (rows.size() < kMinRowCount) return 0;
  const std::size_t long_lag = std::max<std::size_t>(rows.size() / (5 * kLongSeriesBlockCount), 2);
  const std::size_t growth_lag = std::max<std::size_t>(rows.size() / 50, 4);
  const std::vector<std::size_t> positions = sample_positions(rows.size() - growth_lag);
  std::vector<SeriesStatistics> series(X.cols());
  for (std::size_t j = 0; j < X.cols(); ++j) {
    series[j] = compute_series_statistics(X, rows, positions, j, growth_lag, long_lag);
  }
  const bool has_sort_key = std::ranges::any_of(series, &SeriesStatistics::is_monotone);
  std::erase_if(series, [&](const SeriesStatistics& input) {
    const bool is_sweep = input.step_uniformity < 0.2 || input.step_uniformity > 0.9;
    const bool is_function_of_sort_key = has_sort_key && input.reversal_fraction < 0.2;
    const bool drifts = input.autocorrelation > 0.8 && input.lag_growth > 0.25;
    return !drifts || input.is_monotone || is_sweep || is_function_of_sort_key;
  });
  if (series.empty()) return 0;
  const bool is_long = std::ranges::all_of(
      series, [](const SeriesStatistics& input) { return input.long_lag_autocorrelation < 0.2; });
  return is_long && rows.size() >= 5 * kLongSeriesBlockCount ? kLongSeriesBlockCount : kBlockCount;
}

std::vector<FactorLevel> list_factor_levels(MatrixView X, std::span<const std::size_t> rows,
                                            std::size_t input) {
  std::vector<FactorLevel> levels;
  for (const std::size_t row : rows) {
    auto level = std::ranges::lower_bound(levels, X(row, input), {}, &FactorLevel::value);
    if (level == levels.end() || level->value != X(row, input)) {
      if (levels.size() == kMaxLevelCount) return {};
      level = levels.insert(level, {X(row, input), 0});
    }
    ++level->row_count;
  }
  return levels;
}

}  // namespace difftree::detail
