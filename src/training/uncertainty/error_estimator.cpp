#include "training/uncertainty/error_estimator.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"
#include "difftree/predict.hpp"
#include "models/relu_network.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxSampledRows = 4096;
constexpr std::size_t kMaxSamplePoints = 1024;
// Each estimate costs the square of this.
constexpr std::size_t kMaxConditioningRows = 512;

// One row for each set of replicates, with their weighted mean output and their total weight. The
// weights are scaled so that those of the original rows have a mean of 1.
ScaledRows merge_replicates(const ScaledRows& rows) {
  const RowIndices first_replicates = find_first_replicates(rows.X);
  const double mean_weight = std::reduce(rows.weights.begin(), rows.weights.end()) / rows.size();
  ScaledRows merged;
  RowIndices merged_indices(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (first_replicates[i] == i) {
      merged_indices[i] = merged.size();
      merged.X.append_row(rows.X.row(i));
      merged.y.append_row(rows.y.row(i));
      merged.weights.push_back(0.0);
    }
    const std::size_t index = merged_indices[first_replicates[i]];
    const double weight = std::max(rows.weights[i] / mean_weight, 1e-12);
    merged.weights[index] += weight;
    for (const auto& [mean, values] : {std::pair(merged.X.row(index), rows.X.row(i)),
                                       std::pair(merged.y.row(index), rows.y.row(i))}) {
      for (std::size_t j = 0; j < mean.size(); ++j) {
        mean[j] += (values[j] - mean[j]) * weight / merged.weights[index];
      }
    }
  }
  return merged;
}

// Greedy k-center selection in the metric of the length scales. It covers sparsely sampled areas,
// which a random subset would miss.
RowIndices select_spread_rows(const Matrix& points, VectorView inverse_length_scales) {
  const std::size_t n = points.rows(), q = points.cols();
  if (n <= kMaxConditioningRows) return list_weighted_rows(n, {});
  Matrix columns = MatrixView(points).transposed().copy();
  for (std::size_t j = 0; j < q; ++j) scale(columns.row(j), inverse_length_scales[j]);
  RowIndices selected;
  Vector nearest(n, kInfinity), distances(n), center(q);
  while (selected.size() < kMaxConditioningRows) {
    const std::size_t next = std::ranges::max_element(nearest) - nearest.begin();
    selected.push_back(next);
    MatrixView(columns).transposed().copy_row(next, center);
    kernels<CovarianceKernels>().compute_squared_distances({columns.data(), q, n, n}, center.data(),
                                                           distances.data());
    for (std::size_t i = 0; i < n; ++i) nearest[i] = std::min(nearest[i], distances[i]);
    nearest[next] = -1;
  }
  return selected;
}

// fit_kernel's prior is for standardised inputs; the result is for box coordinates.
KernelParameters fit_box_kernel(ScaledRows rows, const Model& model,
                                const BoxCoordinates& coordinates, Monitor& monitor) {
  Vector factors = coordinates.widths();
  for (std::size_t j = 0; j < factors.size(); ++j) {
    factors[j] /= model.inputs.scaling.scale[coordinates.inputs()[j]];
    for (std::size_t i = 0; i < rows.size(); ++i) rows.X(i, j) *= factors[j];
  }
  KernelParameters parameters = fit_kernel(rows, monitor, CovarianceFunction::matern52);
  for (std::size_t j = 0; j < factors.size(); ++j)
    parameters.inverse_length_scales[j] *= factors[j];
  return parameters;
}

}  // namespace

ErrorEstimator::ErrorEstimator(const Model& model)
    : model_(&model), coordinates_(model.inputs.box.value(), find_varying_inputs(model)) {}

std::optional<ErrorEstimator> ErrorEstimator::fit(const Model& model, const Dataset& data,
                                                  Monitor& monitor) {
  ErrorEstimator estimator(model);
  const RowIndices indices =
      sample_rows(list_weighted_rows(data.X.rows(), data.weights), kMaxSampledRows);
  ScaledRows rows{estimator.coordinates_.encode_rows(data.X, indices), data.y.copy_rows(indices)};
  for (const std::size_t i : indices) {
    rows.weights.push_back(data.weights.empty() ? 1.0 : data.weights[i]);
  }
  estimator.standardize_outputs(rows.y);
  rows = merge_replicates(rows);

  KernelParameters parameters = fit_box_kernel(rows, model, estimator.coordinates_, monitor);
  const RowIndices selected = select_spread_rows(rows.X, parameters.inverse_length_scales);
  ScaledRows subset{MatrixView(rows.X).copy_rows(selected), MatrixView(rows.y).copy_rows(selected)};
  for (const std::size_t i : selected) subset.weights.push_back(rows.weights[i]);
  estimator.process_ =
      GaussianProcess::fit(subset, std::move(parameters), PosteriorMoments::mean_and_variance);
  if (!estimator.process_) return std::nullopt;

  const std::size_t sample_size = std::min(rows.size(), kMaxSamplePoints);
  estimator.sample_points_ = MatrixView(rows.X).slice_rows(0, sample_size).copy();
  GaussianProcess::Prediction prediction =
      estimator.process_->predict_with_variance(estimator.sample_points_);
  const Vector left_out_variances = estimator.process_->compute_leave_one_out_variances();
  for (std::size_t s = 0; s < selected.size(); ++s) {
    if (selected[s] < sample_size) prediction.variance[selected[s]] = left_out_variances[s];
  }
  estimator.sample_squared_errors_ = estimator.combine_errors(estimator.sample_points_, prediction);
  estimator.sample_variances_ = std::move(prediction.variance);
  return estimator;
}

void ErrorEstimator::standardize_outputs(Matrix& y) const {
  const Scaling& scaling = model_->outputs.scaling;
  for (std::size_t i = 0; i < y.rows(); ++i) {
    for (std::size_t k = 0; k < y.cols(); ++k) {
      y(i, k) = (y(i, k) - scaling.mean[k]) / scaling.scale[k];
    }
  }
}

Matrix ErrorEstimator::predict_outputs(const Matrix& points) const {
  Matrix outputs = predict(*model_, coordinates_.decode_points(points), {.threads = 1});
  standardize_outputs(outputs);
  return outputs;
}

Matrix ErrorEstimator::predict_reference(const Matrix& points) const {
  const Control control{.threads = 1};
  Monitor monitor(control);
  return process_->predict(points, monitor);
}

Matrix ErrorEstimator::predict_disagreement(const Matrix& points) const {
  Matrix differences = predict_outputs(points);
  add_scaled(differences.values(), -1.0, predict_reference(points).values());
  return differences;
}

Vector ErrorEstimator::compute_reference_gradient(VectorView point, std::size_t output) const {
  return process_->compute_mean_gradient(point, output);
}

Vector ErrorEstimator::compute_gradient(VectorView point, std::size_t output) const {
  const Matrix X = coordinates_.decode_points(MatrixView::one_row(point).copy());
  Vector slopes(X.cols());
  // A network's Jacobian costs one backward pass for each output.
  if (const auto* network = std::get_if<ReluNetwork>(&model_->function)) {
    NetworkEvaluator evaluator(*network);
    evaluator.evaluate(X.row(0));
    evaluator.gradient(output, slopes);
  } else {
    const Matrix jacobian = predict_jacobian(*model_, X, {.threads = 1});
    std::copy_n(jacobian.data() + output * X.cols(), X.cols(), slopes.begin());
  }
  Vector gradient = coordinates_.widths();
  for (std::size_t j = 0; j < gradient.size(); ++j) gradient[j] *= slopes[coordinates_.inputs()[j]];
  scale(gradient, 1 / model_->outputs.scaling.scale[output]);
  return gradient;
}

Matrix ErrorEstimator::estimate_squared_errors(const Matrix& points) const {
  return combine_errors(points, process_->predict_with_variance(points));
}

Matrix ErrorEstimator::combine_errors(const Matrix& points,
                                      const GaussianProcess::Prediction& prediction) const {
  Matrix errors = predict_outputs(points);
  for (std::size_t i = 0; i < errors.rows(); ++i) {
    for (std::size_t k = 0; k < errors.cols(); ++k) {
      errors(i, k) = square(errors(i, k) - prediction.mean(i, k)) +
                     signal_variances()[k] * prediction.variance[i];
    }
  }
  return errors;
}

double select_quantile(Vector values, double level) {
  const auto rank = std::min(static_cast<std::size_t>(level * values.size()), values.size() - 1);
  std::ranges::nth_element(values, values.begin() + static_cast<std::ptrdiff_t>(rank));
  return values[rank];
}

}  // namespace difftree::detail
