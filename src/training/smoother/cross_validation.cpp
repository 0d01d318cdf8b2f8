#include "training/smoother/cross_validation.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/parallel.hpp"
#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

constexpr double kFinalTolerance = 1e-11;
constexpr double kValidationTolerance = 1e-5;
constexpr std::size_t kMinParallelKnotCount = 1'000;
// Errors that differ by less than this fraction of the variance of y are tied; the larger weight is
// preferred.
constexpr double kTieTolerance = 1e-13;
// Likewise, as a fraction of the error itself. Where the error is flat in the weight, this keeps
// round-off from selecting it.
constexpr double kRelativeTieTolerance = 1e-5;
constexpr int kRefinementCount = 3;

// Weights to try, as natural logarithms.
struct LogWeightGrid {
  double max_log_weight;
  double min_log_weight;
  double step;
};

// A quadratic penalty of order r has a bandwidth of (weight / rows per knot)^(1 / 2r) knots. The
// grid runs from ten times the range to a small fraction of one cell, and halves the bandwidth at
// each step.
LogWeightGrid make_weight_grid(Penalty penalty, const KnotSystem& system) {
  const double knots = system.size(), density = system.compute_total_weight() / knots;
  if (penalty == Penalty::tv) {
    const double max_log_weight = 1.5 * std::max(compute_flattening_weight(system), 1e-3 * density);
    return {std::log(max_log_weight), std::log(1e-4 * density), std::log(3.0)};
  }
  const double power = penalty == Penalty::h1 ? 2 : 4;
  return {std::log(density) + power * std::log(10 * knots), std::log(1e-6 * density),
          power * std::log(2.0)};
}

}  // namespace

FoldedSmoother::FoldedSmoother(std::vector<KnotSystem> folds, Penalty penalty, Monitor& monitor)
    : folds_(std::move(folds)), all_rows_(folds_[0].size()), penalty_(penalty), monitor_(monitor) {
  for (const KnotSystem& fold : folds_) all_rows_.add(fold, 1.0);
}

Vector FoldedSmoother::solve(const KnotSystem& system, double weight, double tolerance) const {
  if (penalty_ == Penalty::tv) return solve_tv(system, weight, tolerance, monitor_);
  return penalty_ == Penalty::h1 ? solve_h1(system, weight) : solve_h2(system, weight);
}

Vector FoldedSmoother::fit(double weight) const {
  return solve(all_rows_, weight, kFinalTolerance);
}

std::vector<Vector> FoldedSmoother::fit_without_each_fold(double weight) const {
  std::vector<Vector> fits(folds_.size());
  Monitor serial({.threads = 1});
  const bool parallel = all_rows_.size() >= kMinParallelKnotCount;
  parallel_for(folds_.size(), parallel ? monitor_ : serial, [&](std::size_t fold, std::size_t) {
    monitor_.check_cancellation();
    KnotSystem remaining = all_rows_;
    remaining.add(folds_[fold], -1.0);
    if (folds_[fold].compute_total_weight() > 0 &&
        remaining.compute_total_weight() > all_rows_.compute_negligible_weight()) {
      fits[fold] = solve(remaining, weight, kValidationTolerance);
    }
  });
  return fits;
}

double FoldedSmoother::compute_validation_error(double weight) const {
  const std::vector<Vector> fits = fit_without_each_fold(weight);
  double error = 0.0;
  for (std::size_t fold = 0; fold < fits.size(); ++fold) {
    if (!fits[fold].empty()) error += folds_[fold].compute_squared_error(fits[fold]);
  }
  return error;
}

double FoldedSmoother::select_weight() const {
  const LogWeightGrid grid = make_weight_grid(penalty_, all_rows_);
  // y is standardised, so this is also the constant that compute_validation_error omits.
  const double total_weight = all_rows_.compute_total_weight();
  double best = grid.max_log_weight, min_error = kInfinity;
  const auto evaluate_weight = [&](double log_weight) {
    const double error = compute_validation_error(std::exp(log_weight));
    const double tolerance =
        kTieTolerance * total_weight + kRelativeTieTolerance * std::abs(error + total_weight);
    if (error < min_error - tolerance) {
      min_error = error;
      best = log_weight;
    }
  };
  const int step_count =
      static_cast<int>(std::ceil((grid.max_log_weight - grid.min_log_weight) / grid.step));
  for (int index = 0; index <= step_count; ++index) {
    monitor_.report_progress("selecting the weight", index / (step_count + 2.0 * kRefinementCount));
    evaluate_weight(grid.max_log_weight - index * grid.step);
  }
  for (int halving = 1; halving <= kRefinementCount; ++halving) {
    const double centre = best, step = std::ldexp(grid.step, -halving);
    evaluate_weight(centre + step);
    evaluate_weight(centre - step);
  }
  return std::exp(best);
}

}  // namespace difftree::detail
