#include "training/tables/failure_model.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "base/random.hpp"
#include "base/vectors.hpp"
#include "difftree/features.hpp"
#include "solvers/lbfgs.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxRowsPerOutcome = 1'024;
constexpr std::size_t kMaxFailureFaceCount = 12;
// A region in the middle of the box gains little until it has several faces.
constexpr std::size_t kMaxUnprofitableFaceCount = 3;
constexpr std::size_t kStartsPerMove = 2;
// The box has this half-width in the fit's coordinates, which gives a uniform input a variance
// of 1.
constexpr double kFailureHalfWidth = 1.732;
// Failed runs further from the box, as with a sentinel, count as being this far.
constexpr double kMaxFailureCoordinate = 8 * kFailureHalfWidth;
// A probability of 10%.
constexpr double kTailLogOdds = -2.2;
// The data domain's margin at a step boundary. Larger values exclude more successful runs.
constexpr double kDomainMarginLogOdds = 1.75;

// The rows in sparse form: a 1 for the intercept, then one feature for each input.
struct OutcomeSample {
  std::size_t feature_count = 0;  // Including the intercept, which is the last.
  std::vector<std::size_t> features;
  Matrix values;  // (rows, p + 1)
  std::vector<bool> has_failed;

  std::size_t size() const { return values.rows(); }
  double evaluate(VectorView weights, std::size_t row) const {
    double sum = 0.0;
    for (std::size_t e = row * values.cols(); e < (row + 1) * values.cols(); ++e) {
      sum += weights[features[e]] * values.data()[e];
    }
    return sum;
  }
  void add_row(VectorSpan sum, double factor, std::size_t row) const {
    for (std::size_t e = row * values.cols(); e < (row + 1) * values.cols(); ++e) {
      sum[features[e]] += factor * values.data()[e];
    }
  }
};

struct FailureFaces {
  Matrix weights;                    // (faces, features + 1)
  std::vector<std::size_t> regions;  // Of each face, from 0.
  double score = kInfinity;          // The penalised negative log likelihood.

  std::size_t region_count() const { return std::ranges::max(regions) + 1; }
};

// A smooth maximum, the logarithm of a sum of exponentials, or the exact one.
class FaceEvaluator {
 public:
  FaceEvaluator(const OutcomeSample& sample, const std::vector<std::size_t>& regions,
                bool is_smooth)
      : shares(regions.size()),
        sample_(sample),
        regions_(regions),
        is_smooth_(is_smooth),
        maxima_(std::ranges::max(regions) + 1),
        sums_(maxima_.size()) {}

  // Returns the log-odds, and sets `shares` to its derivative by each face's value.
  double evaluate(VectorView weights, std::size_t row) {
    std::ranges::fill(maxima_, -kInfinity);
    std::ranges::fill(sums_, 0.0);
    for (std::size_t f = 0; f < shares.size(); ++f) {
      shares[f] = sample_.evaluate(weights.subspan(f * sample_.feature_count), row);
      maxima_[regions_[f]] = std::max(maxima_[regions_[f]], shares[f]);
    }
    for (std::size_t f = 0; f < shares.size(); ++f) {
      shares[f] = compute_share(maxima_[regions_[f]] - shares[f]);
      sums_[regions_[f]] += shares[f];
    }
    for (std::size_t r = 0; r < maxima_.size(); ++r) maxima_[r] += compute_excess(sums_[r]);
    const double minimum = std::ranges::min(maxima_);
    double total = 0.0;
    for (double& value : maxima_) total += value = compute_share(value - minimum);
    for (std::size_t f = 0; f < shares.size(); ++f) {
      shares[f] *= maxima_[regions_[f]] / (total * sums_[regions_[f]]);
    }
    return minimum - compute_excess(total);
  }

  Vector shares;

 private:
  double compute_share(double distance) const {
    constexpr double kNegligibleDistance = 12;
    if (distance == 0) return 1.0;
    return is_smooth_ && distance < kNegligibleDistance ? std::exp(-distance) : 0.0;
  }
  double compute_excess(double sum) const { return is_smooth_ && sum > 1 ? std::log(sum) : 0.0; }

  const OutcomeSample& sample_;
  const std::vector<std::size_t>& regions_;
  bool is_smooth_;
  Vector maxima_;
  Vector sums_;
};

class FailureFaceSearch {
 public:
  FailureFaceSearch(const OutcomeSample& sample, Monitor& monitor)
      : sample_(sample), monitor_(monitor) {}

  FailureFaces run() {
    const double failed_count =
        std::count(sample_.has_failed.begin(), sample_.has_failed.end(), true);
    const double successful_count = sample_.size() - failed_count;
    FailureFaces best{Matrix(1, sample_.feature_count), {0}};
    best.weights.values().back() = std::log(failed_count / successful_count);
    best.score = failed_count * std::log(sample_.size() / failed_count) +
                 successful_count * std::log(sample_.size() / successful_count);
    const FailureFaces constant = best;
    FailureFaces current = best;
    train(current, true);
    for (std::size_t unprofitable_count = 0;; ++unprofitable_count) {
      if (current.score < best.score) {
        best = current;
        unprofitable_count = 0;
      }
      if (unprofitable_count == kMaxUnprofitableFaceCount ||
          current.regions.size() == kMaxFailureFaceCount) {
        break;
      }
      monitor_.report_progress("locating failures",
                               1.0 * current.regions.size() / kMaxFailureFaceCount);
      const Vector losses = compute_losses(current);
      // No further face could gain its cost.
      if (std::reduce(losses.begin(), losses.end()) < get_face_cost()) break;
      current = add_best_face(current, losses);
    }
    if (best.weights != constant.weights) train(best, false);
    return best;
  }

 private:
  double get_face_cost() const { return 0.3 * std::log(sample_.size()); }

  // Returns the negative log likelihood of a row, and sets its derivative by the log-odds.
  double compute_loss(std::size_t row, double log_odds, double& slope) const {
    constexpr double kNegligibleMargin = 20;
    const double sign = sample_.has_failed[row] ? 1.0 : -1.0, margin = sign * log_odds;
    const double odds = std::abs(margin) < kNegligibleMargin ? std::exp(-std::abs(margin)) : 0.0;
    slope = -sign * (margin > 0 ? odds : 1.0) / (1 + odds);
    return std::max(-margin, 0.0) + (odds > 0 ? std::log1p(odds) : 0.0);
  }

  Vector compute_losses(const FailureFaces& faces) const {
    FaceEvaluator evaluator(sample_, faces.regions, true);
    Vector losses(sample_.size());
    double slope = 0.0;
    for (std::size_t row = 0; row < losses.size(); ++row) {
      losses[row] = compute_loss(row, evaluator.evaluate(faces.weights.values(), row), slope);
    }
    return losses;
  }

  // The heavy-tailed prior lets a sharp boundary have large weights, and keeps those of irrelevant
  // features near 0, where they would tilt it. The faces share each feature's scale.
  void train(FailureFaces& faces, bool is_smooth) {
    constexpr double kInterceptPrecision = 1e-5;
    const std::size_t width = sample_.feature_count;
    const double strength = std::sqrt(faces.regions.size());
    FaceEvaluator evaluator(sample_, faces.regions, is_smooth);
    const auto objective = [&](VectorView weights, VectorSpan gradient) {
      monitor_.check_cancellation();
      double cost = 0.0, slope = 0.0;
      for (std::size_t j = 0; j < width; ++j) {
        const bool is_intercept = j == width - 1;
        double squared = 0.0;
        for (std::size_t e = j; e < weights.size(); e += width) squared += square(weights[e]);
        cost += (is_intercept ? kInterceptPrecision * squared : strength * std::log1p(squared)) / 2;
        for (std::size_t e = j; e < weights.size(); e += width) {
          gradient[e] =
              weights[e] * (is_intercept ? kInterceptPrecision : strength / (1 + squared));
        }
      }
      for (std::size_t row = 0; row < sample_.size(); ++row) {
        cost += compute_loss(row, evaluator.evaluate(weights, row), slope);
        for (std::size_t f = 0; f < faces.regions.size() && slope != 0; ++f) {
          if (evaluator.shares[f] == 0) continue;
          sample_.add_row(gradient.subspan(f * width), slope * evaluator.shares[f], row);
        }
      }
      return cost;
    };
    faces.score = minimize_lbfgs(objective, faces.weights.values(),
                                 {.max_evaluations = 100, .tolerance = 1e-4})
                      .value +
                  get_face_cost() * faces.regions.size() + count_free_weights(faces);
  }

  // The effective number of parameters, from the diagonal of the Fisher information. A large
  // weight does not count, since its prior has already charged for it.
  double count_free_weights(const FailureFaces& faces) const {
    FaceEvaluator evaluator(sample_, faces.regions, true);
    Matrix information(faces.regions.size(), sample_.feature_count);
    const std::size_t width = sample_.values.cols();
    for (std::size_t row = 0; row < sample_.size(); ++row) {
      double slope = 0.0;
      compute_loss(row, evaluator.evaluate(faces.weights.values(), row), slope);
      for (std::size_t f = 0; f < information.rows(); ++f) {
        const double curvature =
            std::abs(slope) * (1 - std::abs(slope)) * square(evaluator.shares[f]);
        for (std::size_t e = row * width; e < (row + 1) * width; ++e) {
          information(f, sample_.features[e]) += curvature * square(sample_.values.data()[e]);
        }
      }
    }
    double count = 0.0;
    for (std::size_t e = 0; e < information.size(); ++e) {
      const double value = information.data()[e];
      count += value / (value + 1) / (1 + square(faces.weights.data()[e]));
    }
    return count;
  }

  // A row with the given outcome, with a probability proportional to its loss.
  std::size_t draw_misfit_row(VectorView losses, bool has_failed) {
    std::pair<double, std::size_t> selected{-kInfinity, 0};
    for (std::size_t row = 0; row < losses.size(); ++row) {
      if (sample_.has_failed[row] != has_failed) continue;
      const double key = std::log(1 - random_.draw_uniform()) / (losses[row] + 1e-9);
      selected = std::max(selected, {key, row});
    }
    return selected.second;
  }

  // A plane near `row` that separates it from the mean of the rows with the other outcome.
  Vector make_separating_face(std::size_t row) const {
    constexpr double kInitialSlope = 4, kInitialMargin = 1.5;
    const double sign = sample_.has_failed[row] ? 1.0 : -1.0;
    const double other_count =
        std::count(sample_.has_failed.begin(), sample_.has_failed.end(), !sample_.has_failed[row]);
    Vector face(sample_.feature_count);
    sample_.add_row(face, 1.0, row);
    for (std::size_t other = 0; other < sample_.size(); ++other) {
      if (sample_.has_failed[other] != sample_.has_failed[row]) {
        sample_.add_row(face, -1 / other_count, other);
      }
    }
    scale(face, sign * kInitialSlope / std::max(norm(face), 1e-9));
    face.back() += sign * kInitialMargin - sample_.evaluate(face, row);
    return face;
  }

  // Tries a face that removes a failed run from its region, and a region for a successful run.
  FailureFaces add_best_face(const FailureFaces& faces, VectorView losses) {
    FailureFaces best;
    for (std::size_t start = 0; start < 2 * kStartsPerMove; ++start) {
      const bool has_failed = start % 2 == 0;
      const std::size_t row = draw_misfit_row(losses, has_failed);
      FaceEvaluator evaluator(sample_, faces.regions, false);
      evaluator.evaluate(faces.weights.values(), row);
      const std::size_t region =
          faces.regions[std::ranges::max_element(evaluator.shares) - evaluator.shares.begin()];
      FailureFaces candidate = faces;
      candidate.weights.append_row(make_separating_face(row));
      candidate.regions.push_back(has_failed ? region : faces.region_count());
      train(candidate, true);
      if (start == 0 || candidate.score < best.score) best = std::move(candidate);
    }
    return best;
  }

  const OutcomeSample& sample_;
  Monitor& monitor_;
  Random random_{0xfa11};
};

// The faces between several regions are chords of a failure region that may be curved. The fit
// averages along a face, but an optimiser selects its deepest point. This bounds the failure region
// along the normal of `face` by extrapolating the spacing of the outermost failed runs. Returns the
// face's value at that bound, at most kTailLogOdds, which a calibrated face approaches.
double estimate_failure_extent(const OutcomeSample& sample, const FailureFaces& faces,
                               std::size_t face) {
  constexpr std::size_t kMaxTailRank = 32;
  // The bound adds the depth that this many failed runs occupy.
  constexpr double kExtrapolatedRowCount = 8;
  Vector values;
  for (std::size_t row = 0; row < sample.size(); ++row) {
    if (!sample.has_failed[row]) continue;
    const double value = sample.evaluate(faces.weights.row(face), row);
    bool is_active = value > kTailLogOdds;
    for (std::size_t f = 0; f < faces.regions.size() && is_active; ++f) {
      is_active = f == face || faces.regions[f] != faces.regions[face] ||
                  sample.evaluate(faces.weights.row(f), row) <= value;
    }
    if (is_active) values.push_back(value);
  }
  if (values.empty()) return kTailLogOdds;
  std::ranges::sort(values);
  const std::size_t rank = std::min(kMaxTailRank, values.size() / 2);
  // The depth of a circular segment grows as its area to the power 2/3.
  const double ratio = std::cbrt(square(kExtrapolatedRowCount / std::max<std::size_t>(rank, 1)));
  return std::min(values.front() - ratio * (values[rank] - values.front()), kTailLogOdds);
}

// Feature f has the coordinate (x[f] - mean[f]) / scale[f].
Scaling compute_failure_scaling(const InputSchema& inputs, MatrixView X, const RowIndices& rows) {
  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  Scaling scaling{Vector(offsets.back(), 0.0), Vector(offsets.back(), 1.0)};
  const Box& box = inputs.box.value();
  for (std::size_t j = 0; j < X.cols(); ++j) {
    if (find_categorical(inputs, j) != nullptr) continue;
    double half_width = (box.hi[j] - box.lo[j]) / 2;
    scaling.mean[offsets[j]] = box.lo[j] + half_width;
    // The runs may succeed at one value only.
    if (half_width == 0) {
      for (const std::size_t row : rows)
        half_width = std::max(half_width, std::abs(X(row, j) - box.lo[j]));
    }
    if (std::isnormal(half_width)) scaling.scale[offsets[j]] = half_width / kFailureHalfWidth;
  }
  return scaling;
}

void append_outcomes(const InputSchema& inputs, const Scaling& scaling, MatrixView X,
                     const RowIndices& rows, bool has_failed, OutcomeSample& sample) {
  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  for (const std::size_t row : rows) {
    Vector values(X.cols() + 1, 1.0);
    for (std::size_t j = 0; j < X.cols(); ++j) {
      const std::size_t first = offsets[j];
      const bool is_numeric = find_categorical(inputs, j) == nullptr;
      sample.features.push_back(is_numeric ? first : first + static_cast<std::size_t>(X(row, j)));
      if (!is_numeric) continue;
      values[j] = std::clamp((X(row, j) - scaling.mean[first]) / scaling.scale[first],
                             -kMaxFailureCoordinate, kMaxFailureCoordinate);
    }
    sample.features.push_back(offsets.back());
    sample.values.append_row(values);
    sample.has_failed.push_back(has_failed);
  }
}

}  // namespace

FailureModel fit_failure_model(const InputSchema& inputs, MatrixView X,
                               const RowIndices& successful_rows, const RowIndices& failed_rows,
                               Monitor& monitor) {
  const std::size_t feature_count = inputs.feature_count();
  const RowIndices successes = sample_rows(successful_rows, kMaxRowsPerOutcome);
  const RowIndices failures = sample_rows(failed_rows, kMaxRowsPerOutcome);
  const Scaling scaling = compute_failure_scaling(inputs, X, failures);
  OutcomeSample sample{feature_count + 1};
  append_outcomes(inputs, scaling, X, successes, false, sample);
  append_outcomes(inputs, scaling, X, failures, true, sample);
  FailureFaces faces = FailureFaceSearch(sample, monitor).run();

  // Sampling the outcomes at different rates shifts the log-odds by a constant.
  const double sampling_shift = std::log(1.0 * failures.size() / failed_rows.size()) -
                                std::log(1.0 * successes.size() / successful_rows.size());
  for (std::size_t f = 0; f < faces.regions.size(); ++f) {
    faces.weights(f, feature_count) -= sampling_shift;
  }
  const std::size_t region_count = faces.region_count();
  FailureModel model{std::vector<HalfSpaces>(region_count), std::vector<Vector>(region_count)};
  for (std::size_t f = 0; f < faces.regions.size(); ++f) {
    // Scaling a face gives it kTailLogOdds at the extent, and preserves its zero level.
    const double factor =
        region_count > 1 ? kTailLogOdds / estimate_failure_extent(sample, faces, f) : 1.0;
    Vector normal = to_vector(faces.weights.row(f).first(feature_count));
    for (std::size_t j = 0; j < feature_count; ++j) normal[j] *= factor / scaling.scale[j];
    append_half_space(model.regions[faces.regions[f]], normal,
                      dot(normal, scaling.mean) - factor * faces.weights(f, feature_count));
    model.margins[faces.regions[f]].push_back(kDomainMarginLogOdds * (1 - factor));
  }
  return model;
}

// Each comparison is one unit: max(a, b) = a + relu(b - a), and min(a, b) = a - relu(a - b).
ReluNetwork convert_to_network(const FailureModel& model) {
  // Over the features and the units so far.
  struct Form {
    Vector weights;
    double bias = 0.0;
  };
  ReluNetwork network{.input_count = model.regions.front().G.cols()};
  const auto make_layer = [&](Form form) {
    const std::size_t width = network.input_count + network.hidden.size();
    form.weights.resize(width);
    return ReluNetwork::Layer{0, Matrix(1, width, std::move(form.weights)), {form.bias}};
  };
  const auto take_extreme = [&](std::optional<Form>& extreme, Form other, double sign) {
    if (!extreme) {
      extreme = std::move(other);
      return;
    }
    const std::size_t width = network.input_count + network.hidden.size();
    extreme->weights.resize(width);
    other.weights.resize(width);
    add_scaled(other.weights, -1.0, extreme->weights);
    scale(other.weights, sign);
    other.bias = sign * (other.bias - extreme->bias);
    network.hidden.push_back(make_layer(std::move(other)));
    extreme->weights.push_back(sign);
  };
  std::optional<Form> minimum;
  for (const HalfSpaces& region : model.regions) {
    std::optional<Form> maximum;
    for (std::size_t f = 0; f < region.h.size(); ++f) {
      take_extreme(maximum, {to_vector(region.G.row(f)), -region.h[f]}, 1.0);
    }
    take_extreme(minimum, std::move(maximum.value()), -1.0);
  }
  network.output = make_layer(std::move(minimum.value()));
  return network;
}

}  // namespace difftree::detail
