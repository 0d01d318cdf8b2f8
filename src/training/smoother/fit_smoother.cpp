#include "difftree/fit_smoother.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "difftree/limits.hpp"
#include "difftree/predict.hpp"
#include "models/affine_tree.hpp"
#include "models/search_space.hpp"
#include "training/constrained/model_projection.hpp"
#include "training/data/cross_validation.hpp"
#include "training/data/metrics.hpp"
#include "training/data/settings.hpp"
#include "training/data/standardization.hpp"
#include "training/screening/outliers.hpp"
#include "training/smoother/cross_validation.hpp"
#include "training/smoother/knot_projection.hpp"

namespace difftree {
namespace {

using namespace detail;

constexpr std::size_t kFoldCount = 10;
constexpr std::size_t kMaxErrorCount = 50'000;
// Larger weights give the same limiting fit, and could overflow.
constexpr double kMaxWeight = 1e150;

struct Knots {
  double lo;
  double hi;
  std::size_t count;

  double spacing() const { return (hi - lo) / (count - 1); }
  double at(std::size_t k) const { return k + 1 == count ? hi : lo + k * spacing(); }
  // The cell that holds x, and how far along it x lies.
  std::pair<std::size_t, double> locate(double x) const {
    const double position = (x - lo) / spacing();
    const std::size_t cell = std::min(static_cast<std::size_t>(position), count - 2);
    return {cell, std::min(position - cell, 1.0)};
  }
};

Knots make_knots(const Model& model, const SmootherOptions& options) {
  const Box box = resolve_box(model, options.bounds);
  const double lo = box.lo[0], hi = box.hi[0];
  require(lo <= model.inputs.box->lo[0] && hi >= model.inputs.box->hi[0],
          "bounds ({}, {}) must hold every row, but {} ranges from {} to {}", lo, hi,
          quote_string(model.inputs.names[0]), model.inputs.box->lo[0], model.inputs.box->hi[0]);
  require(std::max(-lo, hi) <= 1e100, "bounds ({}, {}) are too extreme for double precision", lo,
          hi);
  // Knots must be at least a few units in the last place apart.
  const double max_count = (hi - lo) / (4 * kEpsilon * std::max(-lo, hi));
  return {lo, hi, static_cast<std::size_t>(std::clamp<double>(max_count, 2, options.n_knots))};
}

// Fits one output after another, on knots one apart and standardised values.
class OutputFitter {
 public:
  OutputFitter(const Dataset& data, const Model& model, const SmootherOptions& options,
               const Control& control)
      : data_(data),
        scaling_(model.outputs.scaling),
        options_(options),
        monitor_(control),
        constant_(find_varying_inputs(model).empty()),
        knots_(constant_ ? Knots{0, 1, 2} : make_knots(model, options)),
        assignment_(assign_folds(data, kFoldCount)),
        weights_(compute_relative_weights(data)) {
    const std::size_t stride =
        (assignment_.folds.size() - std::ranges::count(assignment_.folds, kNoFold)) /
            kMaxErrorCount +
        1;
    for (std::size_t row = 0, seen = 0; row < assignment_.folds.size(); ++row) {
      if (assignment_.folds[row] != kNoFold && seen++ % stride == 0) measured_rows_.push_back(row);
    }
    errors_ = Matrix(measured_rows_.size(), data.y.cols());
  }

  // Sets `values` (knots,) and returns the weight, both in the user's units.
  double fit(std::size_t output, VectorSpan values) {
    const FoldedSmoother smoother(sum_by_fold(output), constant_ ? Penalty::h1 : options_.penalty,
                                  monitor_);
    const double unit = compute_weight_unit(output);
    const double weight =
        options_.weight ? std::min(*options_.weight / unit, kMaxWeight) : smoother.select_weight();
    const Vector fitted = smoother.fit(weight);
    for (std::size_t k = 0; k < fitted.size(); ++k) {
      values[k] = scaling_.mean[output] + scaling_.scale[output] * fitted[k];
    }
    record_errors(output, smoother.fit_without_each_fold(weight));
    fits_.append_row(fitted);
    penalty_weights_.push_back(weight);
    return options_.weight.value_or(std::min(weight * unit, std::numeric_limits<double>::max()));
  }

  // After `fit` for every output: repeats the final fit under the constraints, and subtracts the
  // change of the curve from the held-out errors.
  void impose_constraints(const ScaledConstraints& constraints, Matrix& values) {
    KnotSystem system(knots_.count);
    for (const KnotSystem& fold : sum_by_fold(0)) system.add(fold, 1.0);
    project_knot_values(fits_, system, options_.penalty, penalty_weights_, constraints, monitor_);
    for (std::size_t k = 0; k < fits_.rows(); ++k) {
      Vector changes = to_vector(values.row(k));
      std::ranges::fill(values.row(k), scaling_.mean[k]);
      add_scaled(values.row(k), scaling_.scale[k], fits_.row(k));
      add_scaled(changes, -1.0, values.row(k));
      for (std::size_t i = 0; i < measured_rows_.size(); ++i) {
        errors_(i, k) += interpolate_at_row(changes, measured_rows_[i]);
      }
    }
  }

  const Knots& knots() const { return knots_; }
  bool is_constant() const { return constant_; }
  std::optional<HeldOut> summarize_errors() const {
    return measured_rows_.size() > 1 ? summarize_held_out(errors_, assignment_.unit) : std::nullopt;
  }

 private:
  std::pair<std::size_t, double> locate(std::size_t row) const {
    return knots_.locate(constant_ ? 0.0 : data_.X(row, 0));
  }
  double interpolate_at_row(VectorView values, std::size_t row) const {
    const auto [cell, fraction] = locate(row);
    return values[cell] + fraction * (values[cell + 1] - values[cell]);
  }
  double get_standardized_target(std::size_t row, std::size_t output) const {
    return (data_.y(row, output) - scaling_.mean[output]) / scaling_.scale[output];
  }

  // The penalty weight in the user's units that corresponds to an internal weight of 1.
  double compute_weight_unit(std::size_t output) const {
    const double max_weight = data_.weights.empty() ? 1.0 : max_abs(data_.weights);
    if (options_.penalty == Penalty::tv) return max_weight * scaling_.scale[output];
    return max_weight * std::pow(knots_.spacing(), options_.penalty == Penalty::h1 ? 1 : 3);
  }

  std::vector<KnotSystem> sum_by_fold(std::size_t output) const {
    std::vector<KnotSystem> sums(kFoldCount, KnotSystem(knots_.count));
    for (std::size_t row = 0; row < assignment_.folds.size(); ++row) {
      if (assignment_.folds[row] == kNoFold) continue;
      const auto [cell, fraction] = locate(row);
      sums[assignment_.folds[row]].add_row(cell, fraction, get_standardized_target(row, output),
                                           weights_.empty() ? 1.0 : weights_[row]);
    }
    return sums;
  }

  void record_errors(std::size_t output, const std::vector<Vector>& fits) {
    for (std::size_t i = 0; i < measured_rows_.size(); ++i) {
      const std::size_t row = measured_rows_[i];
      const Vector& v = fits[assignment_.folds[row]];
      const double predicted = v.empty() ? 0.0 : interpolate_at_row(v, row);
      errors_(i, output) =
          scaling_.scale[output] * (get_standardized_target(row, output) - predicted);
    }
  }

  const Dataset& data_;
  const Scaling& scaling_;
  const SmootherOptions& options_;
  Monitor monitor_;
  bool constant_;  // x does not vary, so every row is put on the first of two knots.
  Knots knots_;
  FoldAssignment assignment_;
  Vector weights_;
  std::vector<std::size_t> measured_rows_;
  Matrix errors_;
  Matrix fits_;  // (outputs fitted so far, knots), standardised.
  Vector penalty_weights_;
};

// In ascending order of x: segment i ends at ends[i], and the last is unbounded.
struct LinearSegments {
  Vector ends;
  Matrix slopes;      // (pieces, m)
  Matrix intercepts;  // (pieces, m)
};

// `values` is (m, knots).
LinearSegments interpolate_knots(const Knots& knots, const Matrix& values, bool flat_outside) {
  const std::size_t m = values.rows(), last = knots.count - 1;
  LinearSegments segments;
  Vector slopes(m), intercepts(m);
  const auto add = [&](std::size_t from, std::size_t to, double end) {
    for (std::size_t k = 0; k < m; ++k) {
      slopes[k] =
          from == to ? 0.0 : (values(k, to) - values(k, from)) / (knots.at(to) - knots.at(from));
      intercepts[k] = values(k, from) - slopes[k] * knots.at(from);
    }
    segments.slopes.append_row(slopes);
    segments.intercepts.append_row(intercepts);
    segments.ends.push_back(end);
  };
  // The constant segments lie strictly outside the knots, so a search within the knots never visits
  // them.
  if (flat_outside) add(0, 0, std::nextafter(knots.lo, -kInfinity));
  for (std::size_t k = 0; k < last; ++k) add(k, k + 1, knots.at(k + 1));
  if (flat_outside) add(last, last, kInfinity);
  return segments;
}

void add_balanced_subtree(const LinearSegments& segments, std::size_t first, std::size_t end,
                          AffineTreeBuilder& builder) {
  if (end - first == 1) {
    builder.add_leaf(segments.slopes.row(first), segments.intercepts.row(first));
    return;
  }
  const std::size_t middle = (first + end) / 2;
  builder.add_split(std::array{1.0}, segments.ends[middle - 1]);
  add_balanced_subtree(segments, first, middle, builder);
  add_balanced_subtree(segments, middle, end, builder);
}

AffineTree build_curve(const Knots& knots, const Matrix& values, bool flat_outside) {
  AffineTreeBuilder builder(1, values.rows());
  const LinearSegments segments = interpolate_knots(knots, values, flat_outside);
  add_balanced_subtree(segments, 0, segments.ends.size(), builder);
  return std::move(builder).finish();
}

// The constraints hold between the outer knots, which may lie beyond the rows.
void constrain_curve(Model& model, const Dataset& data, const SmootherOptions& options,
                     OutputFitter& fitter, Matrix& values, const Control& control) {
  Monitor monitor(control);
  const Knots& knots = fitter.knots();
  Model schema = model;
  if (!fitter.is_constant()) schema.inputs.box = Box{{knots.lo}, {knots.hi}};
  const FitConstraints constraints(schema, {}, options.constraints, monitor);
  Vector unconstrained_rmse = compute_training_rmse(data, predict(model, data.X));
  if (fitter.is_constant()) {
    ValidationErrors no_errors;
    project_model(model, no_errors, data, constraints, {{}, constraints.list()}, {}, monitor);
  } else {
    fitter.impose_constraints(constraints.standardize(constraints.list(), schema), values);
    std::get<CrispTree>(model.function).tree =
        build_curve(knots, values, options.penalty != Penalty::h2);
  }
  constraints.certify(model, data, std::move(unconstrained_rmse), monitor);
}

void check_options(const Dataset& data, const SmootherOptions& options) {
  require_between("n_knots", options.n_knots, 2, SmootherOptions::kMostKnots);
  if (options.weight) require_positive("weight", *options.weight);
  require(data.X.cols() == 1, "the smoother takes one input, but X has {} columns", data.X.cols());
  require(data.dydx.empty(), "dydx cannot be used: the smoother fits values alone");
  require(2 * (data.y.cols() + 1) * options.n_knots <= limits::kParameters,
          "n_knots={} for {} outputs needs more than the limit of {} numbers", options.n_knots,
          data.y.cols(), limits::kParameters);
}

}  // namespace

Penalty penalty_from_name(std::string_view name) { return parse_enum<Penalty>("penalty", name); }

std::string_view penalty_name(Penalty penalty) { return get_enum_name(penalty); }

Model fit_smoother(const Dataset& data, const SmootherOptions& options, const Control& control) {
  if (data.exclude_outliers) {
    return fit_without_outliers(
        data, control, [&](const Dataset& rows) { return fit_smoother(rows, options, control); });
  }
  check_options(data, options);
  Model model = create_model(ModelKind::smoother, data);
  const std::size_t m = model.output_count();
  OutputFitter fitter(data, model, options, control);
  const Knots& knots = fitter.knots();
  Matrix values(m, knots.count);
  Vector weights(m);
  for (std::size_t k = 0; k < m; ++k) weights[k] = fitter.fit(k, values.row(k));

  AffineTreeBuilder constant(1, m);
  constant.add_leaf({}, model.outputs.scaling.mean);
  model.function =
      CrispTree{fitter.is_constant() ? std::move(constant).finish()
                                     : build_curve(knots, values, options.penalty != Penalty::h2),
                {std::vector<bool>(m, true)}};
  if (!options.constraints.empty()) constrain_curve(model, data, options, fitter, values, control);
  model.report.held_out = fitter.summarize_errors();
  model.report.findings.smoother_weights = std::move(weights);
  record_options(options, model);
  if (!options.weight) model.report.settings["weight"] = std::string("auto");
  const bool bounded = !options.bounds.empty() && !fitter.is_constant();
  model.report.settings["bounds"] = bounded ? Setting(Vector{knots.lo, knots.hi}) : Setting();
  return model;
}

}  // namespace difftree
