// Each column is regressed on the others by forward selection of polynomial terms (orthogonal least
// squares), and the fit is scored on held-out rows.

#include "io/csv/dependent_columns.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "base/parallel.hpp"
#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxSampleRowCount = 400;
constexpr std::size_t kMaxTermCount = 40;
// Bounds the time: (tested columns) * (all columns), and the number of candidate terms.
constexpr std::size_t kMaxColumnPairCount = 400;
constexpr std::size_t kMaxCandidateCount = 600;
// Limits on the held-out RMSE, in standard deviations of the column. A linear relation must hold to
// rounding, because correlated measurements have noisy linear relations. A nonlinear relation must
// also be much more accurate than the linear fit; its limit is for a full sample.
constexpr double kMaxLinearError = 1e-3;
constexpr double kMaxNonlinearError = 0.05;
constexpr double kMaxNonlinearToLinearRatio = 0.35;
constexpr double kMaxSweepError = 0.005;

// Standardized columns of a sample of rows: the training rows first, then the held-out rows.
struct ColumnSample {
  std::vector<Vector> columns;
  Vector scales;  // Standard deviations; 0 for a constant column.
  std::size_t training_count = 0;
  double max_nonlinear_error = 0.0;
};

// If every column changes slowly from row to row, the rows lie on one curve, along which any column
// is nearly a function of the others. That shows an output only in a sweep of one sorted input.
double select_max_nonlinear_error(std::span<const MatrixView> columns, VectorView scales) {
  constexpr double kMaxSlowStep = 0.3;  // RMS, in standard deviations.
  const std::size_t row_count = columns.front().rows();
  const auto sample_count = static_cast<double>(std::min(row_count, kMaxSampleRowCount));
  bool has_sorted_column = false;
  for (std::size_t j = 0; j < columns.size(); ++j) {
    if (scales[j] == 0) continue;
    double squared_steps = 0.0;
    std::size_t rise_count = 0, fall_count = 0;
    for (std::size_t i = 1; i < row_count; ++i) {
      const double step = (columns[j](i, 0) - columns[j](i - 1, 0)) / scales[j];
      squared_steps += step * step;
      rise_count += step > 0 ? 1 : 0;
      fall_count += step < 0 ? 1 : 0;
    }
    if (squared_steps > square(kMaxSlowStep) * row_count) {
      // Fewer rows support fewer terms, so the same function is approximated less accurately.
      return kMaxNonlinearError * std::sqrt(kMaxSampleRowCount / sample_count);
    }
    has_sorted_column = has_sorted_column || rise_count == 0 || fall_count == 0;
  }
  return has_sorted_column ? kMaxSweepError : 0.0;
}

// Holds out contiguous blocks, so that autocorrelation in a time series does not look like a fit.
ColumnSample sample_columns(std::span<const MatrixView> columns) {
  const std::size_t row_count = columns.front().rows();
  constexpr std::size_t kBlockCount = 16;
  const std::size_t count = std::min(row_count, kMaxSampleRowCount);
  std::vector<std::size_t> rows, held_out_rows;
  for (std::size_t i = 0; i < count; ++i) {
    // An irrational offset within each stride avoids aliasing with the period of a grid.
    const double offset = count < row_count ? std::fmod(0.6180339887 * i, 1.0) : 0.5;
    const auto row = static_cast<std::size_t>((i + offset) * row_count / count);
    (i * kBlockCount / count % 4 == 2 ? held_out_rows : rows).push_back(row);
  }
  ColumnSample sample{.training_count = rows.size()};
  rows.insert(rows.end(), held_out_rows.begin(), held_out_rows.end());
  for (std::size_t j = 0; j < columns.size(); ++j) {
    Vector& column = sample.columns.emplace_back();
    double mean = 0.0;
    for (const std::size_t row : rows) {
      mean += column.emplace_back(columns[j](row, 0) - columns[j](0, 0)) / count;
    }
    for (double& value : column) value -= mean;
    const double deviation = norm(column) / std::sqrt(count);
    sample.scales.push_back(std::isnormal(deviation) ? deviation : 0.0);
    for (double& value : column) value = sample.scales[j] > 0 ? value / deviation : 0.0;
  }
  sample.max_nonlinear_error = select_max_nonlinear_error(columns, sample.scales);
  return sample;
}

// Forward selection for one response column. Inner products use the training rows only, so the
// Gram-Schmidt updates carry the fitted function along to the held-out rows.
class ForwardSelection {
 public:
  ForwardSelection(const ColumnSample& sample, std::size_t response)
      : sample_(sample), response_(response), residual_(sample.columns[response]) {
    const Vector ones(residual_.size(), 1.0);
    add_basis_vector(ones);
    add_candidates({{}, ones});
  }

  /// Adds the candidate that reduces the training error most. Returns false if none is significant.
  bool add_best_term() {
    auto best = candidates_.end();
    double best_gain = 0.0;
    for (auto term = candidates_.begin(); term != candidates_.end(); ++term) {
      const double squared_norm = compute_product(term->values, term->values);
      if (squared_norm <= 1e-12 * sample_.training_count) continue;
      const double gain = square(compute_product(term->values, residual_)) / squared_norm;
      if (gain > best_gain) std::tie(best, best_gain) = std::pair(term, gain);
    }
    // The best of k irrelevant terms explains about 2 log(k) / n of the residual.
    const double chance_gain = 2 * std::log(candidates_.size() + 1.0) / sample_.training_count;
    if (best_gain <= chance_gain * compute_product(residual_, residual_)) return false;
    selected_.push_back(best->factors);
    Vector values = std::move(best->values);
    candidates_.erase(best);
    add_basis_vector(std::move(values));
    return true;
  }

  /// Makes the products of a monomial with each predictor candidates.
  void add_products(const std::vector<std::size_t>& factors) {
    Vector values(residual_.size(), 1.0);
    for (const std::size_t j : factors) multiply_by_column(values, j);
    add_candidates({factors, std::move(values)});
  }

  double compute_held_out_error() const {
    const VectorView errors = VectorView(residual_).subspan(sample_.training_count);
    return norm(errors) / std::sqrt(errors.size());
  }

  /// The column indices that each selected term multiplies.
  const std::vector<std::vector<std::size_t>>& selected() const { return selected_; }

 private:
  struct Term {
    std::vector<std::size_t> factors;  // Sorted.
    Vector values;
  };

  double compute_product(VectorView a, VectorView b) const {
    return dot(a.first(sample_.training_count), b);
  }

  void multiply_by_column(Vector& values, std::size_t column) const {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] *= sample_.columns[column][i];
  }

  void add_basis_vector(Vector values) {
    scale(values, 1 / std::sqrt(compute_product(values, values)));
    add_scaled(residual_, -compute_product(residual_, values), values);
    for (Term& term : candidates_) {
      add_scaled(term.values, -compute_product(term.values, values), values);
    }
    basis_.push_back(std::move(values));
  }

  void add_candidates(const Term& parent) {
    for (std::size_t j = 0; j < sample_.columns.size(); ++j) {
      if (j == response_ || sample_.scales[j] == 0) continue;
      if (candidates_.size() >= kMaxCandidateCount) return;
      Term term = parent;
      term.factors.insert(std::ranges::upper_bound(term.factors, j), j);
      if (!generated_.insert(term.factors).second) continue;
      multiply_by_column(term.values, j);
      for (const Vector& vector : basis_) {
        add_scaled(term.values, -compute_product(term.values, vector), vector);
      }
      candidates_.push_back(std::move(term));
    }
  }

  const ColumnSample& sample_;
  std::size_t response_;
  Vector residual_;
  std::vector<Vector> basis_;     // Orthonormal on the training rows.
  std::vector<Term> candidates_;  // Orthogonal to the basis.
  std::set<std::vector<std::size_t>> generated_;
  std::vector<std::vector<std::size_t>> selected_;
};

// Whether `response` and some of `predictors` have a constant sum, as the fractions of a mixture.
// It removes predictors from the full sum for as long as that reduces the variance.
bool has_constant_sum(const ColumnSample& sample, std::size_t response,
                      std::vector<std::size_t> predictors) {
  Vector sum = sample.columns[response];
  const auto add_column = [&](Vector& total, std::size_t j, double sign) {
    add_scaled(total, sign * sample.scales[j] / sample.scales[response], sample.columns[j]);
  };
  for (const std::size_t j : predictors) add_column(sum, j, 1);
  const auto subtract_column = [&](std::size_t j) {
    Vector reduced = sum;
    add_column(reduced, j, -1);
    return reduced;
  };
  while (!predictors.empty()) {
    const auto best = std::ranges::min_element(
        predictors, {}, [&](std::size_t j) { return norm(subtract_column(j)); });
    if (norm(subtract_column(*best)) >= norm(sum)) break;
    sum = subtract_column(*best);
    predictors.erase(best);
  }
  return norm(sum) <= 10 * kMaxLinearError * std::sqrt(sum.size());
}

bool is_dependent(const ColumnSample& sample, std::size_t response) {
  // Any column with few distinct values is interpolated by as many terms.
  constexpr std::size_t kDistinctCountPerTerm = 3;
  const Vector& column = sample.columns[response];
  const std::size_t distinct_count = std::set(column.begin(), column.end()).size();
  if (distinct_count < kMinDistinctCountForDependence) return false;
  const std::size_t max_term_count =
      std::min(kMaxTermCount, distinct_count / kDistinctCountPerTerm);

  ForwardSelection fit(sample, response);
  std::vector<std::size_t> predictors;
  while (predictors.size() < max_term_count && fit.compute_held_out_error() > kMaxLinearError &&
         fit.add_best_term()) {
    predictors.push_back(fit.selected().back()[0]);
  }
  const double linear_error = fit.compute_held_out_error();
  if (linear_error <= kMaxLinearError) return !has_constant_sum(sample, response, predictors);

  const double max_error =
      std::min(sample.max_nonlinear_error, kMaxNonlinearToLinearRatio * linear_error);
  for (const std::size_t j : predictors) fit.add_products({j});
  for (std::size_t j = 0; j < sample.columns.size(); ++j) {
    if (j != response) fit.add_products({j});
  }
  while (fit.selected().size() < max_term_count && fit.add_best_term()) {
    if (fit.compute_held_out_error() <= max_error) return true;
    fit.add_products(fit.selected().back());
  }
  return false;
}

}  // namespace

std::optional<std::size_t> find_dependent_column(std::span<const MatrixView> columns,
                                                 Monitor& monitor) {
  const std::size_t column_count = columns.size();
  if (column_count < 2) return std::nullopt;
  const ColumnSample sample = sample_columns(columns);
  const std::size_t test_count =
      std::clamp<std::size_t>(kMaxColumnPairCount / column_count, 1, column_count);
  std::vector<std::uint8_t> results(test_count);
  parallel_for(test_count, monitor, [&](std::size_t index, std::size_t) {
    results[index] = is_dependent(sample, column_count - 1 - index) ? 1 : 0;
  });
  const auto result = std::ranges::find(results, 1);
  if (result == results.end()) return std::nullopt;
  return column_count - 1 - (result - results.begin());
}

}  // namespace difftree::detail
