#include "training/screening/outliers.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "base/names.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "geometry/data_domain/box_coordinates.hpp"
#include "training/data/standardization.hpp"
#include "training/screening/equality_violations.hpp"
#include "training/screening/isolated_values.hpp"
#include "training/screening/residual_outliers.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxReportedOutlierCount = 1'000;

// Runs the tests from the most certain to the least, each on the rows that the earlier ones left.
class OutlierSearch {
 public:
  explicit OutlierSearch(const Dataset& data)
      : data_(data), rows_(list_weighted_rows(data.X.rows(), data.weights)) {}

  std::vector<Outlier> run(Monitor& monitor) {
    const std::size_t p = data_.X.cols();
    Box input_ranges = compute_column_ranges(data_.X, rows_);
    add_sentinels(data_.X, input_ranges, 0);
    add_sentinels(data_.y, compute_column_ranges(data_.y, rows_), p);
    add_sentinels(data_.dydx, compute_column_ranges(data_.dydx, rows_), p + data_.y.cols());
    if (remove_outlier_rows()) input_ranges = compute_column_ranges(data_.X, rows_);

    for (std::size_t j = 0; j < p && !rows_.empty(); ++j) {
      monitor.check_cancellation();
      for (const std::size_t row : find_isolated_rows({data_.X, j, rows_}, input_ranges.lo[j],
                                                      input_ranges.hi[j], data_.y)) {
        add_outlier(row, j, data_.X(row, j), "isolated");
      }
    }
    // A sentinel is recognised only at the end of its column's range, which has now moved.
    if (remove_outlier_rows()) {
      add_sentinels(data_.X, compute_column_ranges(data_.X, rows_), 0);
      remove_outlier_rows();
    }

    for (const auto& [row, j] : find_equality_violations(data_.X, rows_)) {
      add_outlier(row, j, data_.X(row, j), "equality");
    }
    remove_outlier_rows();

    for (const auto& [row, k, expected] :
         find_residual_outliers(data_.X, data_.y, rows_, monitor)) {
      add_outlier(row, p + k, data_.y(row, k), "residual");
      outliers_.back().expected = expected;
    }
    std::ranges::stable_sort(outliers_, {}, &Outlier::row);
    return std::move(outliers_);
  }

 private:
  // Columns are numbered through the inputs, the outputs and the gradients.
  std::string get_column_name(std::size_t index) const {
    const std::size_t p = data_.X.cols(), m = data_.y.cols();
    if (index < p) {
      return data_.input_names.empty() ? make_numbered_names("x", p)[index]
                                       : data_.input_names[index];
    }
    if (index < p + m) {
      return (data_.output_names.empty() ? make_numbered_names("y", m)
                                         : data_.output_names)[index - p];
    }
    index -= p + m;
    return format_string("d{}/d{}", get_column_name(p + index / p), get_column_name(index % p));
  }

  void add_outlier(std::size_t row, std::size_t column_index, double value, const char* reason) {
    outliers_.push_back({static_cast<std::int64_t>(row), get_column_name(column_index), value,
                         reason, std::nullopt});
  }

  void add_sentinels(MatrixView table, const Box& ranges, std::size_t first_column_index) {
    const bool is_input = first_column_index == 0;
    for (std::size_t j = 0; j < table.cols(); ++j) {
      for (const std::size_t row :
           find_sentinel_rows({table, j, rows_}, ranges.lo[j], ranges.hi[j], is_input)) {
        add_outlier(row, first_column_index + j, table(row, j), "sentinel");
      }
    }
  }

  // Returns whether there are any.
  bool remove_outlier_rows() {
    if (outliers_.empty()) return false;
    std::vector<bool> is_outlier(data_.X.rows());
    for (const Outlier& outlier : outliers_) is_outlier[outlier.row] = true;
    std::erase_if(rows_, [&](std::size_t row) { return is_outlier[row]; });
    return true;
  }

  const Dataset& data_;
  std::vector<std::size_t> rows_;
  std::vector<Outlier> outliers_;
};

}  // namespace

std::vector<Outlier> find_outliers(const Dataset& data, const Control& control) {
  check_dataset(data);
  std::vector<bool> is_kept(data.X.rows());
  for (const std::size_t row : data.keep_rows) {
    require(row < is_kept.size(), "keep_rows has the index {}, but X has {} rows", row,
            is_kept.size());
    is_kept[row] = true;
  }
  Monitor monitor(control);
  std::vector<Outlier> outliers = OutlierSearch(data).run(monitor);
  std::erase_if(outliers, [&](const Outlier& outlier) { return is_kept[outlier.row]; });
  return outliers;
}

Model fit_without_outliers(const Dataset& data, const Control& control,
                           const std::function<Model(const Dataset&)>& fit) {
  return fit_remaining_rows(data, find_outliers(data, control), fit);
}

Model fit_remaining_rows(const Dataset& data, std::vector<Outlier> outliers,
                         const std::function<Model(const Dataset&)>& fit) {
  Dataset screened = data;
  screened.exclude_outliers = false;
  Vector weights;
  std::int64_t excluded_count = 0;
  if (!outliers.empty()) {
    weights = data.weights.empty() ? Vector(data.X.rows(), 1.0) : to_vector(data.weights);
    const std::int64_t row_count = std::ssize(weights) - std::ranges::count(weights, 0.0);
    for (const Outlier& outlier : outliers) {
      excluded_count += std::exchange(weights[outlier.row], 0.0) > 0 ? 1 : 0;
    }
    const Outlier& first = outliers.front();
    require(2 * excluded_count <= row_count,
            "{} of {} rows hold a sentinel or an outlier, such as {} in column {} at row {} (from "
            "0); remove those rows or that column, or set keep_rows=True (--keep-lines all)",
            excluded_count, row_count, first.value, quote_string(first.column), first.row);
    screened.weights = weights;
    outliers.resize(std::min(outliers.size(), kMaxReportedOutlierCount));
  }
  Model model = fit(screened);
  model.report.findings.outliers = std::move(outliers);
  model.report.findings.outlier_row_count = excluded_count;
  return model;
}

}  // namespace difftree::detail
