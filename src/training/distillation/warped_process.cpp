#include "training/distillation/warped_process.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

// A warp must lower the magnitude of an input's skewness by this much.
constexpr double kMinSkewnessReduction = 0.7;
constexpr std::size_t kMaxEvidenceRowCount = 400;

struct ShapeMoments {
  double stddev = 0.0;
  double skewness = 0.0;
};

ShapeMoments compute_shape_moments(VectorView values) {
  const double mean = std::reduce(values.begin(), values.end()) / values.size();
  double second = 0.0, third = 0.0;
  for (const double value : values) {
    second += square(value - mean) / values.size();
    third += square(value - mean) * (value - mean) / values.size();
  }
  return {std::sqrt(second), second > 0 ? third / std::pow(second, 1.5) : 0.0};
}

// For each skewed input, the warp that leaves the least skewness, scaled to a variance of 1.
std::vector<InputWarp> propose_warps(const Matrix& X) {
  std::vector<InputWarp> warps;
  Vector column(X.rows()), warped(X.rows());
  for (std::size_t j = 0; j < X.cols(); ++j) {
    MatrixView(X).transposed().copy_row(j, column);
    const double skewness = compute_shape_moments(column).skewness;
    double min_skewness = std::abs(skewness) - kMinSkewnessReduction;
    if (min_skewness <= 0) continue;
    const auto [lo, hi] = std::ranges::minmax(column);
    std::optional<InputWarp> best;
    for (const double offset : {0.3, 0.1, 0.03, 0.01, 0.003}) {
      InputWarp warp{j, skewness > 0 ? lo : hi, skewness > 0 ? hi - lo : lo - hi, offset};
      std::ranges::transform(column, warped.begin(), [&](double x) { return warp.apply(x); });
      const ShapeMoments moments = compute_shape_moments(warped);
      if (std::abs(moments.skewness) >= min_skewness) continue;
      min_skewness = std::abs(moments.skewness);
      warp.gain = 1 / moments.stddev;
      best = warp;
    }
    if (best) warps.push_back(*best);
  }
  return warps;
}

Matrix warp_inputs(Matrix X, const std::vector<InputWarp>& warps) {
  for (const InputWarp& warp : warps) {
    for (std::size_t i = 0; i < X.rows(); ++i) X(i, warp.input) = warp.apply(X(i, warp.input));
  }
  return X;
}

ScaledRows warp_rows(ScaledRows rows, const std::vector<InputWarp>& warps) {
  rows.X = warp_inputs(std::move(rows.X), warps);
  return rows;
}

double evaluate_kernel_cost(const ScaledRows& rows, const KernelParameters& kernel) {
  Vector log_parameters = kernel.inverse_length_scales;
  log_parameters.insert(log_parameters.end(), {kernel.value_noise, kernel.slope_noise});
  for (double& value : log_parameters) value = std::log(value);
  Vector unused_gradient(log_parameters.size());
  return compute_negative_log_likelihood(rows, list_observations(rows, kMaxEvidenceRowCount),
                                         kernel.function, log_parameters, unused_gradient);
}

}  // namespace

double InputWarp::apply(double x) const {
  const double u = (x - origin) / range;
  return gain * (u >= 0 ? std::log(offset + u) : std::log(offset) + u / offset);
}

WarpedKernel fit_warped_kernel(const ScaledRows& rows, Monitor& monitor) {
  WarpedKernel plain{fit_kernel(rows, monitor)};
  // A warp changes the observed slopes, so the two likelihoods would not be comparable.
  if (!rows.dydx.empty()) return plain;
  std::vector<InputWarp> warps = propose_warps(rows.X);
  if (warps.empty()) return plain;
  const ScaledRows warped_rows = warp_rows(rows, warps);
  WarpedKernel warped{fit_kernel(warped_rows, monitor), std::move(warps)};
  const bool is_better = evaluate_kernel_cost(warped_rows, warped.parameters) <
                         evaluate_kernel_cost(rows, plain.parameters);
  return is_better ? warped : plain;
}

WarpedProcess::WarpedProcess(GaussianProcess process, std::vector<InputWarp> warps)
    : process_(std::move(process)), warps_(std::move(warps)) {}

std::optional<WarpedProcess> WarpedProcess::fit(const ScaledRows& rows, const WarpedKernel& kernel,
                                                Monitor& monitor) {
  std::optional<GaussianProcess> process = GaussianProcess::fit(
      warp_rows(rows, kernel.warps), kernel.parameters, PosteriorMoments::mean, &monitor);
  if (!process) return std::nullopt;
  return WarpedProcess(std::move(*process), kernel.warps);
}

Matrix WarpedProcess::predict(const Matrix& X, Monitor& monitor) const {
  return process_.predict(warp_inputs(X, warps_), monitor);
}

double WarpedProcess::estimate_noise_variance() const {
  const Vector& variances = process_.signal_variances();
  return process_.parameters().value_noise * std::reduce(variances.begin(), variances.end()) /
         variances.size();
}

}  // namespace difftree::detail
