#include "training/screening/residual_outliers.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "base/vectors.hpp"
#include "training/screening/isolated_values.hpp"
#include "training/screening/trimmed_regression.hpp"

namespace difftree::detail {
namespace {

// Residuals are in units of the output's robust standard deviation. Smaller ones than this do not
// move an optimum.
constexpr double kMinGrossResidual = 0.25;
// Added to the neighbours' residual standard deviation, which is 0 on a noise-free plane.
constexpr double kResidualFloor = 0.005;
constexpr double kExtremeValue = 4.0;
constexpr double kMinSuspectScore = 2.2;
constexpr double kMinStudentizedResidual = 8.0;
// The accepted probability that noise with a power-law tail gives an outlier.
constexpr double kFalseDiscoveryRate = 0.02;
// Deviating rows confirm each other if they would be so close by chance less often than this.
constexpr double kClusterSignificance = 0.01;
// A neighbour on the flank of a peak has at least this fraction of the peak's residual.
constexpr double kMinFlankFraction = 0.03;
// The same where the nearest rows are left out of the fit, which makes it less accurate.
constexpr double kMinExtrapolatedFlankFraction = 0.12;

constexpr std::size_t kMinScreenedRowCount = 10;
constexpr std::size_t kMaxRejectedSuspectCount = 12;  // Per output; bounds the cost on clean data.
constexpr std::size_t kFlankRowCount = 4;
constexpr std::size_t kBoundaryRowCount = 5;
constexpr std::size_t kCalibrationRowCount = 200;
constexpr std::size_t kMaxTermCount = 66;  // A quadratic in 10 inputs.

// The magnitude above which residuals are compared on a logarithmic scale, or 0 if they never are.
// The arguments are ascending quantiles of the output. A negative `min` shows additive noise.
double choose_linear_range(double min, double lo, double lower_quartile, double hi) {
  const double linear_range = std::max(lo, -5 * min);
  return linear_range > 0 && hi > 15 * std::max(lower_quartile, linear_range) ? linear_range : 0.0;
}

// Maps an output to the scale on which residuals are compared: a unit robust standard deviation,
// and logarithmic where the values span decades.
class ResidualScale {
 public:
  explicit ResidualScale(const ColumnView& column) : sample_(sample_sorted_values(column, 256)) {
    const std::size_t size = sample_.size(), tail_size = std::max<std::size_t>(size / 8, 1);
    const double lo = sample_[tail_size], hi = sample_[size - 1 - tail_size];
    linear_range_ = std::max(choose_linear_range(sample_[size / 50], lo, sample_[size / 4], hi),
                             choose_linear_range(-sample_[size - 1 - size / 50], -hi,
                                                 -sample_[size - 1 - size / 4], -lo));
    center_ = apply(sample_[size / 2]);
    const double spread = (apply(hi) - apply(lo)) / 2.3;
    // The fit itself refuses a spread that overflows.
    is_constant_ = hi - lo <= 1e-12 * std::max(-lo, hi) || !std::isfinite(spread);
    if (!is_constant_) spread_ = spread;
  }

  bool is_constant() const { return is_constant_; }
  double apply(double value) const {
    const double transformed = linear_range_ > 0 ? std::asinh(value / linear_range_) : value;
    return std::clamp((transformed - center_) / spread_, -1e100, 1e100);
  }
  double invert(double scaled) const {
    const double transformed = center_ + spread_ * scaled;
    return linear_range_ > 0 ? linear_range_ * std::sinh(std::clamp(transformed, -200.0, 200.0))
                             : transformed;
  }
  // Whether more than a tenth of the rows hold exactly this value, as with a label or a limit.
  bool is_frequent(double value) const {
    const std::size_t count = std::ranges::equal_range(sample_, value).size();
    return count > std::max<std::size_t>(sample_.size() / 10, 1);
  }

 private:
  Vector sample_;
  double linear_range_ = 0.0;  // 0 for a linear scale.
  double center_ = 0.0;
  double spread_ = 1.0;
  bool is_constant_ = false;
};

struct LocalResidual {
  std::size_t row = 0;
  double prediction = 0.0;
  double residual = 0.0;
  double studentized = 0.0;  // Not negative.
  // The rows of the neighbours that deviate in the same direction, by their rank in distance
  // from 1.
  std::map<std::size_t, std::size_t> flank;
};

// The highest degree up to `max_degree` that leaves enough residual degrees of freedom.
int choose_degree(std::size_t dimension, std::size_t row_count, int max_degree) {
  for (int degree = max_degree; degree > 0; --degree) {
    const std::size_t term_count = TrimmedRegression::count_terms(dimension, degree);
    if (term_count <= kMaxTermCount && row_count >= 2 * term_count + 4) return degree;
  }
  return 0;
}

// The screening of one output.
class OutputScreen {
 public:
  OutputScreen(const NeighborIndex& index, const ColumnView& column, double min, double max)
      : index_(index),
        column_(column),
        scale_(column),
        is_trimmed_(column.table.rows()),
        isolated_rows_(find_isolated_rows(column, min, max, {})) {}

  // Records the rows of one cell that a trimmed affine fit does not explain.
  void add_suspects(const TrimmedRegression& regression, RowSpan rows) {
    if (scale_.is_constant()) return;
    const Vector targets = gather_targets(rows);
    std::vector<std::size_t> extreme_indices;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (std::abs(targets[i]) > kExtremeValue || is_isolated(rows[i]))
        extreme_indices.push_back(i);
    }
    const TrimmedFit fit = regression.fit(targets, kMinGrossResidual, std::move(extreme_indices));
    for (const std::size_t i : fit.trimmed_indices) is_trimmed_[rows[i]] = true;
    const double stddev = fit.residual_stddev + kResidualFloor;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const double magnitude = std::abs(fit.residuals[i]);
      if (magnitude > std::max(kMinGrossResidual, kMinSuspectScore * stddev) &&
          !scale_.is_frequent(column_[rows[i]])) {
        suspects_.emplace_back(magnitude / stddev, rows[i]);
      }
    }
  }

  void append_outliers(std::vector<ResidualOutlier>& outliers, Monitor& monitor) {
    std::vector<LocalResidual> candidates = find_candidates(monitor);
    if (candidates.empty()) return;
    std::set<std::size_t> confirmed_rows;
    add_flanked_rows(candidates, confirmed_rows);
    add_clustered_rows(candidates, confirmed_rows);
    add_boundary_rows(candidates, confirmed_rows);
    std::erase_if(candidates,
                  [&](const LocalResidual& local) { return confirmed_rows.contains(local.row); });
    if (candidates.empty()) return;
    remove_tail_of_noise(candidates, monitor);
    for (const LocalResidual& local : candidates) {
      outliers.push_back({local.row, column_.column_index, scale_.invert(local.prediction)});
    }
  }

 private:
  std::size_t row_count() const { return column_.rows.size(); }

  Vector gather_targets(RowSpan rows) const {
    Vector targets(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) targets[i] = scale_.apply(column_[rows[i]]);
    return targets;
  }

  // With `trimmed_nearest_count`, the fit starts without that many of the nearest neighbours.
  LocalResidual compute_local_residual(std::size_t row,
                                       std::size_t trimmed_nearest_count = 0) const {
    const int degree = choose_degree(index_.dimension(), row_count() - 1, 2);
    const std::size_t term_count = TrimmedRegression::count_terms(index_.dimension(), degree);
    const std::vector<std::size_t> neighbors =
        index_.find_neighbors(row, std::min(2 * term_count + 10, row_count() - 1));
    std::vector<std::size_t> trimmed_indices;
    for (std::size_t i = 0; i < neighbors.size(); ++i) {
      if (i < trimmed_nearest_count || is_trimmed_[neighbors[i]]) trimmed_indices.push_back(i);
    }
    const TrimmedFit fit =
        TrimmedRegression(index_, neighbors, row, degree)
            .fit(gather_targets(neighbors), kResidualFloor, std::move(trimmed_indices));
    LocalResidual local{row, fit.intercept, scale_.apply(column_[row]) - fit.intercept};
    local.studentized =
        std::abs(local.residual) /
        (std::hypot(fit.residual_stddev, kResidualFloor) * std::sqrt(1 + fit.leverage));
    const double min_fraction =
        trimmed_nearest_count > 0 ? kMinExtrapolatedFlankFraction : kMinFlankFraction;
    for (const std::size_t i : fit.trimmed_indices) {
      if (fit.residuals[i] / local.residual > min_fraction)
        local.flank.emplace(i + 1, neighbors[i]);
    }
    return local;
  }

  bool is_isolated(std::size_t row) const {
    return std::ranges::binary_search(isolated_rows_, row);
  }

  // The second term demands more of small residuals, which the misfit of a quadratic at the edge of
  // the box can also produce.
  static bool is_gross(const LocalResidual& local) {
    return local.studentized > kMinStudentizedResidual * (1 + 1 / std::abs(local.residual));
  }

  // The suspects that a local quadratic fit does not explain either, by ascending residual.
  std::vector<LocalResidual> find_candidates(Monitor& monitor) {
    std::ranges::sort(suspects_, std::greater());
    std::vector<LocalResidual> candidates;
    std::size_t rejected_count = 0;
    for (const auto& [score, row] : suspects_) {
      monitor.check_cancellation();
      LocalResidual local = compute_local_residual(row);
      if (is_gross(local) ||
          (is_isolated(row) && local.studentized > kMinStudentizedResidual / 2)) {
        // The flank of a peak can bend the fit enough to escape trimming.
        local.flank.merge(compute_local_residual(row, kFlankRowCount).flank);
        candidates.push_back(std::move(local));
      } else if (++rejected_count > kMaxRejectedSuspectCount + candidates.size()) {
        break;
      }
    }
    std::ranges::sort(candidates, {}, &LocalResidual::residual);
    return candidates;
  }

  // Adds each candidate, with its flank, if more of its nearest neighbours deviate in the same
  // direction than they would if the candidates were scattered at random.
  void add_flanked_rows(std::span<const LocalResidual> candidates,
                        std::set<std::size_t>& rows) const {
    const double positive_count = std::ranges::count_if(
        candidates, [](const LocalResidual& local) { return local.residual > 0; });
    for (const LocalResidual& local : candidates) {
      const double count = local.residual > 0 ? positive_count : candidates.size() - positive_count;
      const double rate = std::max(count - 1, 1.0) / row_count();
      std::vector<std::size_t> flank_rows;
      for (const auto& [rank, row] : local.flank) {
        flank_rows.push_back(row);
        double probability = 1.0;  // The union bound: (rank choose size) * rate^size.
        for (std::size_t i = 0; i < flank_rows.size(); ++i)
          probability *= rate * (rank - i) / (i + 1);
        if (probability > kClusterSignificance && (rank > 1 || count > 2)) continue;
        rows.insert(local.row);
        rows.insert(flank_rows.begin(), flank_rows.end());
      }
    }
  }

  // Adds the candidates at an end of an input's range where another of the outermost rows deviates
  // in the same direction, as near the pole of 1 / x or log x.
  void add_boundary_rows(std::span<const LocalResidual> candidates,
                         std::set<std::size_t>& rows) const {
    for (std::size_t axis = 0; axis < index_.dimension(); ++axis) {
      for (const double sign : {-1.0, 1.0}) {
        std::vector<std::size_t> outermost(kBoundaryRowCount);
        const auto get_key = [&](std::size_t row) {
          return sign * index_.get_coordinate(row, axis);
        };
        std::ranges::partial_sort_copy(column_.rows, outermost, {}, get_key, get_key);
        for (const LocalResidual& local : candidates) {
          const auto deviates = [&](std::size_t row) {
            if (row == local.row) return false;
            const LocalResidual other = compute_local_residual(row);
            const double fraction = other.residual / local.residual;
            return fraction > (is_gross(other) ? 0.0 : kMinFlankFraction) && other.studentized > 3;
          };
          if (std::ranges::count(outermost, local.row) > 0 &&
              std::ranges::any_of(outermost, deviates)) {
            rows.insert(local.row);
          }
        }
      }
    }
  }

  // Whether `group` fills a region of its own: its bounding box holds few other rows, and along
  // some input it is narrower than chance allows. Such rows need not be nearest neighbours.
  bool is_cluster(std::span<const LocalResidual> group) const {
    const std::size_t dimension = index_.dimension();
    Box box{Vector(dimension, kInfinity), Vector(dimension, -kInfinity)};
    for (const LocalResidual& local : group) {
      for (std::size_t axis = 0; axis < dimension; ++axis) {
        box.lo[axis] = std::min(box.lo[axis], index_.get_coordinate(local.row, axis));
        box.hi[axis] = std::max(box.hi[axis], index_.get_coordinate(local.row, axis));
      }
    }
    std::vector<std::size_t> counts_by_axis(dimension);
    std::size_t box_count = 0;
    for (const std::size_t row : column_.rows) {
      bool is_in_box = true;
      for (std::size_t axis = 0; axis < dimension; ++axis) {
        const double coordinate = index_.get_coordinate(row, axis);
        const bool is_inside = box.lo[axis] <= coordinate && coordinate <= box.hi[axis];
        counts_by_axis[axis] += is_inside ? 1 : 0;
        is_in_box = is_in_box && is_inside;
      }
      if (is_in_box && ++box_count > 3 * group.size()) return false;
    }
    const double width = (std::ranges::min(counts_by_axis) - 1.0) / row_count();
    return dimension * group.size() * std::pow(width, group.size() - 1.0) <
           2 * kClusterSignificance;
  }

  // Adds the groups of candidates with similar residuals that form a cluster.
  void add_clustered_rows(std::span<const LocalResidual> candidates,
                          std::set<std::size_t>& rows) const {
    for (std::size_t first = 0, end = 1; end <= candidates.size(); ++end) {
      if (end < candidates.size()) {
        const double ratio = candidates[end].residual / candidates[end - 1].residual;
        if (ratio > 1.0 / 3 && ratio < 3) continue;
      }
      const auto group = candidates.subspan(first, end - first);
      if (group.size() > 1 && index_.dimension() > 0 && is_cluster(group)) {
        for (const LocalResidual& local : group) rows.insert(local.row);
      }
      first = end;
    }
  }

  // Fits a power law to the upper quantiles of the studentized residuals of a sample of rows, and
  // keeps the candidates that are significant against it by the Benjamini-Hochberg procedure.
  void remove_tail_of_noise(std::vector<LocalResidual>& candidates, Monitor& monitor) const {
    const std::size_t sample_size = std::min(row_count(), kCalibrationRowCount);
    Vector studentized, residuals;
    std::size_t gross_count = 0;
    for (std::size_t i = 0; i < sample_size; ++i) {
      monitor.check_cancellation();
      const LocalResidual local =
          compute_local_residual(index_.rows()[i * row_count() / sample_size]);
      studentized.push_back(std::max(local.studentized, 1.0));
      residuals.push_back(std::abs(local.residual));
      gross_count += is_gross(local) ? 1 : 0;
    }
    std::ranges::sort(studentized, std::greater());
    std::ranges::sort(residuals, std::greater());
    // The estimate skips the largest values, which include the outliers themselves.
    const std::size_t first =
        std::clamp(gross_count, sample_size / 32, std::max<std::size_t>(sample_size / 7, 2));
    const std::size_t spacing_count = sample_size / 5 + 2;
    const double prior_weight =
        10.0 / (10 + spacing_count) * (1 - sample_size / (1.0 * kCalibrationRowCount));
    const double estimate =
        std::lerp(estimate_tail_index(studentized, first, spacing_count), 0.3, prior_weight);
    // At these quantiles the estimate is 0.3 for normal noise, whose tail index is 0, and nearly
    // unbiased from 0.6.
    const double tail_index = std::min(estimate, std::max(1.5 * (estimate - 0.2), 0.1));
    const double exceedance_count = (first + 1.0) * row_count() / sample_size;

    std::ranges::sort(candidates, std::greater(), &LocalResidual::studentized);
    double threshold = kInfinity;
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      const double ratio = exceedance_count / (kFalseDiscoveryRate * (i + 1));
      const double limit = studentized[first] * std::pow(ratio, tail_index);
      if (candidates[i].studentized > limit) threshold = limit;
    }
    // Next to a step, many rows have large residuals, though few have large studentized ones. On
    // few rows the power law is too uncertain to overrule a gap in the column's own values.
    const bool trusts_isolation = sample_size < kCalibrationRowCount;
    std::erase_if(candidates, [&](const LocalResidual& local) {
      return std::abs(local.residual) < 3 * residuals[first] ||
             (local.studentized <= threshold && !(trusts_isolation && is_isolated(local.row)));
    });
  }

  const NeighborIndex& index_;
  ColumnView column_;
  ResidualScale scale_;
  std::vector<bool> is_trimmed_;            // By the fit to its cell, for each row of the table.
  std::vector<std::size_t> isolated_rows_;  // Ascending.
  std::vector<std::pair<double, std::size_t>> suspects_;  // Studentized residual, and row.
};

}  // namespace

std::vector<ResidualOutlier> find_residual_outliers(MatrixView X, MatrixView y, RowSpan rows,
                                                    Monitor& monitor) {
  if (rows.size() < kMinScreenedRowCount) return {};
  const NeighborIndex index(X, rows, 5);
  std::vector<OutputScreen> screens;
  screens.reserve(y.cols());
  const Box ranges = compute_column_ranges(y, rows);
  for (std::size_t k = 0; k < y.cols(); ++k) {
    screens.emplace_back(index, ColumnView{y, k, rows}, ranges.lo[k], ranges.hi[k]);
  }
  for (std::size_t cell = 0; cell < index.cell_count(); ++cell) {
    monitor.check_cancellation();
    const RowSpan cell_rows = index.get_cell_rows(cell);
    const TrimmedRegression regression(index, cell_rows, cell_rows.front(),
                                       choose_degree(index.dimension(), cell_rows.size(), 1));
    for (OutputScreen& screen : screens) screen.add_suspects(regression, cell_rows);
  }
  std::vector<ResidualOutlier> outliers;
  for (OutputScreen& screen : screens) screen.append_outliers(outliers, monitor);
  return outliers;
}

}  // namespace difftree::detail
