#include "sequential_design/response_fitting.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"
#include "sequential_design/design_problem.hpp"
#include "solvers/lbfgs.hpp"

namespace difftree::detail {
namespace {

// The noise variance of a deterministic output, as a fraction of the signal variance.
constexpr double kNuggetVariance = 1e-11;

// Negative log prior probabilities, relative to an untransformed output without noise.
constexpr double kShiftedLogCost = 3.0;
constexpr double kNoiseCost = 3.0;
// The likelihood uses this many rows, and two more for each input.
constexpr std::size_t kBaseLikelihoodRowCount = 64;

struct TransformCandidate {
  OutputTransform transform;
  double cost = 0.0;  // The negative logarithm of its prior and of its Jacobian.
};

// Standardises the transform on `values`.
TransformCandidate make_transform_candidate(VectorView values, double side, double pole,
                                            double cost) {
  OutputTransform transform{side, pole};
  const auto count = static_cast<double>(values.size());
  Vector latent;
  for (const double y : values) latent.push_back(transform.apply(y));
  transform.mean = latent[0];
  for (double& value : latent) value -= transform.mean;
  const double offset = std::reduce(latent.begin(), latent.end()) / count;
  for (double& value : latent) value -= offset;
  transform.mean += offset;
  if (const double maximum = max_abs(latent); maximum > 0) {
    for (double& value : latent) value /= maximum;
    transform.scale = maximum * norm(latent) / std::sqrt(count);
  } else if (transform.mean != 0) {
    transform.scale = std::abs(transform.mean);
  }
  cost += count * std::log(transform.scale);
  if (side != 0) {
    for (const double y : values) cost += std::log(side * (y - pole));
  }
  return {transform, cost};
}

std::vector<TransformCandidate> list_transform_candidates(const ResponseData& data,
                                                          std::size_t count) {
  const VectorView values = VectorView(data.values).first(count);
  std::vector<TransformCandidate> candidates{make_transform_candidate(values, 0.0, 0.0, 0.0)};
  Vector sorted = data.values;
  const double median = compute_upper_median(sorted);
  auto [lo, hi] = std::ranges::minmax(data.values);
  if (!data.allows_output_transform || lo == hi) return candidates;
  for (const double target : data.targets) {
    lo = std::min(lo, target);
    hi = std::max(hi, target);
  }
  if (lo > 0 || hi < 0)
    candidates.push_back(make_transform_candidate(values, lo > 0 ? 1.0 : -1.0, 0.0, 0.0));
  for (const auto& [side, extreme] : {std::pair(1.0, lo), std::pair(-1.0, hi)}) {
    for (const double gap : {0.1, 1.0, 10.0}) {
      const double pole = extreme + gap * (extreme - median);
      if (side * (extreme - pole) > 0 && std::isfinite(pole)) {
        candidates.push_back(make_transform_candidate(values, side, pole, kShiftedLogCost));
      }
    }
  }
  return candidates;
}

struct ResponseHypothesis {
  std::size_t feature_map = 0;
  std::size_t transform = 0;
  CovarianceFunction function = CovarianceFunction::rational_quadratic;
  // Logarithms of each input's inverse length scale, the noise variance, and the variances of the
  // linear and the quadratic trend.
  Vector log_parameters;
  double cost = kInfinity;  // The negative log posterior density.
};

class ResponseFitter {
 public:
  ResponseFitter(const DesignSpace& space, const ResponseData& data, Monitor& monitor)
      : data_(data),
        monitor_(monitor),
        input_count_(space.size()),
        row_count_(std::min(data.points.size(), kBaseLikelihoodRowCount + 2 * input_count_)),
        transforms_(list_transform_candidates(data, row_count_)),
        latent_values_(row_count_, transforms_.size()),
        mean_log_scale_(std::log(1 / std::sqrt(static_cast<double>(input_count_)))) {
    const Points points(data.points.begin(),
                        data.points.begin() + static_cast<std::ptrdiff_t>(row_count_));
    for (const bool use_logarithms : {false, true}) {
      FeatureMap feature_map(space, data.box, use_logarithms);
      if (use_logarithms && !feature_map.has_logarithms()) break;
      features_.push_back(feature_map.encode_rows(points));
      feature_maps_.push_back(std::move(feature_map));
    }
    for (std::size_t i = 0; i < row_count_; ++i) {
      for (std::size_t t = 0; t < transforms_.size(); ++t) {
        latent_values_(i, t) = transforms_[t].transform.apply(data.values[i]);
      }
    }
  }

  ResponseModel fit_model() const {
    ResponseHypothesis best{.log_parameters = make_start(0.0, kNuggetVariance, 1.0, 0.3)};
    const bool is_constant = max_abs(latent_values_.values()) == 0;
    if (!is_constant) best = search_hypotheses(best);
    const OutputTransform& transform = transforms_[best.transform].transform;
    ScaledRows rows{.X = feature_maps_[best.feature_map].encode_rows(data_.points),
                    .y = Matrix(data_.values.size(), 1)};
    for (std::size_t i = 0; i < rows.size(); ++i) rows.y(i, 0) = transform.apply(data_.values[i]);
    return {feature_maps_[best.feature_map], transform, std::move(rows), decode_hypothesis(best),
            is_constant ? std::optional(1.0) : std::nullopt};
  }

 private:
  Vector make_start(double log_scale_offset, double noise, double linear_variance,
                    double quadratic_variance) const {
    Vector start(input_count_, mean_log_scale_ + log_scale_offset);
    start.insert(start.end(),
                 {std::log(noise), std::log(linear_variance), std::log(quadratic_variance)});
    return start;
  }

  // The posterior often has one mode with a rough process and a strong transform, and another with
  // a smooth process, so the best start of each kind is refined.
  ResponseHypothesis search_hypotheses(ResponseHypothesis best) const {
    const std::vector<Vector> rough_starts{make_start(0.7, kNuggetVariance, 0.3, 0.3),
                                           make_start(-0.1, kNuggetVariance, 1.0, 0.3),
                                           make_start(0.0, 1e-2, 1.0, 0.3)};
    const std::vector<Vector> smooth_starts{make_start(-0.8, kNuggetVariance, 1.0, 10.0),
                                            make_start(-1.0, kNuggetVariance, 1e3, 0.3)};
    for (const std::vector<Vector>* starts : {&rough_starts, &smooth_starts}) {
      ResponseHypothesis mode;
      for (std::size_t map = 0; map < feature_maps_.size(); ++map) {
        for (const Vector& start : *starts)
          keep_better({.feature_map = map, .log_parameters = start}, mode);
      }
      if (!(mode.cost < best.cost + static_cast<double>(row_count_))) continue;
      optimize_parameters(mode);
      keep_better(std::move(mode), best);
    }
    return refine_hypothesis(std::move(best));
  }

  // Replaces `best` if `hypothesis`, with its best transform, has a lower cost.
  void keep_better(ResponseHypothesis hypothesis, ResponseHypothesis& best) const {
    select_transform(hypothesis);
    if (hypothesis.cost < best.cost) best = std::move(hypothesis);
  }

  // Alternates between changing one discrete choice at a time and optimising the parameters.
  ResponseHypothesis refine_hypothesis(ResponseHypothesis best) const {
    for (int round = 0; round < 2; ++round) {
      const double previous_cost = best.cost;
      ResponseHypothesis changed = best;
      changed.feature_map = feature_maps_.size() - 1 - changed.feature_map;
      if (feature_maps_.size() > 1) keep_better(changed, best);
      changed = best;
      changed.function = best.function == CovarianceFunction::matern52
                             ? CovarianceFunction::rational_quadratic
                             : CovarianceFunction::matern52;
      keep_better(changed, best);
      for (const double noise : {kNuggetVariance, 1e-6, 1e-3}) {
        changed = best;
        changed.log_parameters[input_count_] = std::log(noise);
        if (std::abs(std::log(noise) - best.log_parameters[input_count_]) > 2)
          keep_better(changed, best);
      }
      if (!(best.cost < previous_cost - 0.5)) break;
      optimize_parameters(best);
      keep_better(best, best);
    }
    return best;
  }

  // The parameters in the layout of compute_negative_log_likelihood. The trend is relative to the
  // mean squared norm of the features, and the nugget grows with it to stay above round-off.
  Vector expand_parameters(const ResponseHypothesis& hypothesis, VectorView log_parameters) const {
    // This factor gives both covariance functions about the same curvature at distance 0.
    const double offset =
        hypothesis.function == CovarianceFunction::matern52 ? 0.0 : std::log(0.55);
    Vector expanded;
    for (const std::size_t j : feature_maps_[0].feature_inputs())
      expanded.push_back(log_parameters[j] + offset);
    const VectorView rest = log_parameters.subspan(input_count_);
    const double log_size = std::log(static_cast<double>(input_count_));
    const double floor = 1e-13 * (std::exp(rest[1]) + std::exp(rest[2]));
    expanded.insert(expanded.end(),
                    {std::log(std::exp(rest[0]) + floor), 0.0, std::log(1 + std::exp(rest[1]) / 2),
                     rest[1] - log_size, rest[2] - 2 * log_size});
    return expanded;
  }

  KernelParameters decode_hypothesis(const ResponseHypothesis& hypothesis) const {
    Vector values = expand_parameters(hypothesis, hypothesis.log_parameters);
    for (double& value : values) value = std::exp(value);
    const std::size_t q = feature_maps_[0].feature_count();
    return {hypothesis.function, to_vector(VectorView(values).first(q)), values[q], 0.0,
            to_vector(VectorView(values).subspan(q + 2))};
  }

  // The negative log prior density, whose gradient is added to `gradient`.
  double compute_prior_cost(VectorView log_parameters, VectorSpan gradient) const {
    double cost = 0.0;
    const auto add_normal_term = [&](std::size_t index, double mean, double stddev) {
      cost += square((log_parameters[index] - mean) / stddev) / 2;
      gradient[index] += (log_parameters[index] - mean) / square(stddev);
    };
    // The length scales vary about a common value, which is itself uncertain.
    const std::size_t p = input_count_;
    const double common = std::reduce(log_parameters.begin(),
                                      log_parameters.begin() + static_cast<std::ptrdiff_t>(p)) /
                          static_cast<double>(p);
    constexpr double kCommonStddev = 1.0, kIndividualStddev = 0.8;
    cost += square((common - mean_log_scale_) / kCommonStddev) / 2;
    for (std::size_t j = 0; j < p; ++j) {
      add_normal_term(j, common, kIndividualStddev);
      gradient[j] += (common - mean_log_scale_) / (square(kCommonStddev) * static_cast<double>(p));
    }
    // Most simulators are deterministic, so noise must explain the values clearly better.
    const double noise_fraction = 1 / (1 + std::exp((std::log(1e-6) - log_parameters[p]) / 2));
    cost += kNoiseCost * noise_fraction;
    gradient[p] += kNoiseCost * noise_fraction * (1 - noise_fraction) / 2;
    if (log_parameters[p] > -2) add_normal_term(p, -2.0, 1.0);
    add_normal_term(p + 1, 0.0, 3.0);
    add_normal_term(p + 2, -1.0, 3.0);
    for (const std::size_t index : {p + 1, p + 2}) {
      if (log_parameters[index] > 10) add_normal_term(index, 10.0, 0.3);
    }
    return cost;
  }

  // Sets the transform and the cost. One factorisation serves every transform.
  void select_transform(ResponseHypothesis& hypothesis) const {
    monitor_.check_cancellation();
    hypothesis.cost = kInfinity;
    const std::optional<GaussianProcess> process =
        GaussianProcess::fit({.X = features_[hypothesis.feature_map], .y = latent_values_},
                             decode_hypothesis(hypothesis));
    if (!process) return;
    Vector gradient(hypothesis.log_parameters.size());
    const double shared_cost =
        process->log_determinant() / 2 + compute_prior_cost(hypothesis.log_parameters, gradient);
    for (std::size_t t = 0; t < transforms_.size(); ++t) {
      const double cost =
          shared_cost + transforms_[t].cost +
          static_cast<double>(row_count_) * std::log(process->signal_variances()[t]) / 2;
      if (cost < hypothesis.cost) {
        hypothesis.cost = cost;
        hypothesis.transform = t;
      }
    }
  }

  void optimize_parameters(ResponseHypothesis& hypothesis) const {
    const ScaledRows rows{
        .X = features_[hypothesis.feature_map],
        .y = MatrixView(latent_values_).slice_cols(hypothesis.transform, 1).copy()};
    const std::vector<Observation> observations = list_observations(rows, row_count_);
    const std::size_t p = input_count_, q = rows.X.cols();
    const auto n = static_cast<double>(row_count_);
    Vector slopes(q + 5);
    // L-BFGS has a relative tolerance, which this offset turns into a nearly absolute one.
    constexpr double kCostOffset = 1e4;
    const auto objective = [&](VectorView x, VectorSpan gradient) {
      monitor_.check_cancellation();
      const Vector expanded = expand_parameters(hypothesis, x);
      const double cost = n * compute_negative_log_likelihood(
                                  rows, observations, hypothesis.function, expanded, slopes);
      std::ranges::fill(gradient, 0.0);
      for (std::size_t f = 0; f < q; ++f)
        gradient[feature_maps_[0].feature_inputs()[f]] += n * slopes[f];
      gradient[p] = n * slopes[q] * std::exp(x[p] - expanded[q]);
      gradient[p + 1] =
          n * (slopes[q + 3] + slopes[q + 2] * std::exp(x[p + 1] - expanded[q + 2]) / 2);
      gradient[p + 2] = n * slopes[q + 4];
      return kCostOffset + cost + compute_prior_cost(x, gradient);
    };
    const LbfgsSummary summary = minimize_lbfgs(objective, hypothesis.log_parameters,
                                                {.max_evaluations = 15,
                                                 .first_step = 0.7,
                                                 .max_step = 3.0,
                                                 .tolerance = 0.1 / kCostOffset});
    hypothesis.cost = summary.value - kCostOffset + transforms_[hypothesis.transform].cost;
  }

  const ResponseData& data_;
  Monitor& monitor_;
  std::size_t input_count_;
  std::size_t row_count_;  // Of the rows in the likelihood.
  std::vector<TransformCandidate> transforms_;
  Matrix latent_values_;  // (rows, transforms)
  double mean_log_scale_;
  std::vector<FeatureMap> feature_maps_;
  std::vector<Matrix> features_;  // (rows, features) for each feature map.
};

}  // namespace

ResponseModel fit_response_model(const DesignSpace& space, const ResponseData& data,
                                 Monitor& monitor) {
  return ResponseFitter(space, data, monitor).fit_model();
}

}  // namespace difftree::detail
