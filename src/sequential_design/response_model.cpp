#include "sequential_design/response_model.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

GaussianProcess condition_response_process(const ScaledRows& rows, KernelParameters parameters) {
  std::optional<GaussianProcess> process =
      GaussianProcess::fit(rows, std::move(parameters), PosteriorMoments::mean_and_variance);
  if (!process) throw std::runtime_error("the covariance matrix of the runs cannot be factorized");
  return std::move(*process);
}

}  // namespace

FeatureMap::FeatureMap(const DesignSpace& space, const Box& box, bool use_logarithms) {
  for (std::size_t j = 0; j < space.size(); ++j) {
    const SimulatorInput& input = space.get_input(j);
    for (std::size_t level = 0; level < input.levels.size(); ++level) {
      features_.push_back({.level = static_cast<double>(level)});
      feature_inputs_.push_back(j);
    }
    if (space.is_categorical(j)) continue;
    Feature feature;
    double lo = box.lo[j], hi = box.hi[j];
    const double offset = input.lo / (input.hi - input.lo);
    if (use_logarithms && !space.is_log_scaled(j) && input.lo < input.hi &&
        offset + std::min(lo, 0.0) > 0) {
      feature.log_offset = offset;
      lo = std::log(lo + offset);
      hi = std::log(hi + offset);
    }
    feature.center = (lo + hi) / 2;
    feature.factor = hi > lo ? 2 / (hi - lo) : 1.0;
    features_.push_back(feature);
    feature_inputs_.push_back(j);
  }
}

bool FeatureMap::has_logarithms() const {
  return std::ranges::any_of(features_,
                             [](const Feature& feature) { return feature.log_offset.has_value(); });
}

void FeatureMap::encode(VectorView point, VectorSpan features, VectorSpan slopes) const {
  for (std::size_t f = 0; f < features_.size(); ++f) {
    const Feature& feature = features_[f];
    double value = point[feature_inputs_[f]], slope = feature.factor;
    if (feature.level) {
      value = value == *feature.level ? 1.0 : 0.0;
      slope = 0.0;
    } else if (feature.log_offset) {
      const double shifted = std::max(value + *feature.log_offset, 1e-100);
      value = std::log(shifted);
      slope /= shifted;
    }
    features[f] = (value - feature.center) * feature.factor;
    if (!slopes.empty()) slopes[f] = slope;
  }
}

Matrix FeatureMap::encode_rows(const Points& points) const {
  Matrix features(points.size(), feature_count());
  for (std::size_t i = 0; i < points.size(); ++i) encode(points[i], features.row(i));
  return features;
}

double OutputTransform::apply(double y) const {
  if (side == 0) return (y - mean) / scale;
  return side * (y - pole) > 0 ? (side * std::log(side * (y - pole)) - mean) / scale : -side * 1e3;
}

double OutputTransform::invert(double latent, double& slope) const {
  const double value = mean + scale * latent;
  if (side == 0) {
    slope = scale;
    return value;
  }
  const double distance = std::exp(std::min(side * value, 700.0));
  slope = scale * distance;
  return pole + side * distance;
}

ResponseModel::ResponseModel(FeatureMap feature_map, OutputTransform transform, ScaledRows rows,
                             KernelParameters parameters, std::optional<double> signal_variance)
    : feature_map_(std::move(feature_map)),
      transform_(transform),
      rows_(std::move(rows)),
      process_(condition_response_process(rows_, std::move(parameters))),
      signal_variance_(signal_variance.value_or(process_.signal_variances()[0])),
      features_(feature_map_.feature_count()),
      slopes_(features_.size()) {}

void ResponseModel::predict(VectorView point, bool with_gradients, NormalEstimate& estimate) const {
  feature_map_.encode(point, features_, slopes_);
  process_.predict_point(features_, with_gradients, prediction_);
  estimate.mean = prediction_.mean;
  estimate.stddev = std::sqrt(signal_variance_ * (prediction_.variance + 1e-12) + 1e-20);
  if (!with_gradients) return;
  estimate.mean_gradient.assign(point.size(), 0.0);
  estimate.stddev_gradient.assign(point.size(), 0.0);
  const double factor = signal_variance_ / (2 * estimate.stddev);
  for (std::size_t f = 0; f < slopes_.size(); ++f) {
    const std::size_t j = feature_map_.feature_inputs()[f];
    estimate.mean_gradient[j] += slopes_[f] * prediction_.mean_gradient[f];
    estimate.stddev_gradient[j] += slopes_[f] * factor * prediction_.variance_gradient[f];
  }
}

void ResponseModel::add_pending_points(const Points& points) {
  if (points.empty()) return;
  NormalEstimate estimate;
  for (const Vector& point : points) {
    predict(point, false, estimate);
    rows_.X.append_row(features_);
    rows_.y.append_row(Vector{estimate.mean});
  }
  if (!rows_.weights.empty()) rows_.weights.resize(rows_.size(), 1.0);
  process_ = condition_response_process(rows_, process_.parameters());
}

double ResponseModel::compute_noise_stddev() const {
  return std::sqrt(signal_variance_ * process_.parameters().value_noise);
}

}  // namespace difftree::detail
