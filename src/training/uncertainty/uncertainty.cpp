#include "training/uncertainty/uncertainty.hpp"

#include "base/vectors.hpp"
#include "difftree/predict.hpp"
#include "geometry/data_domain/data_domain.hpp"
#include "inference/error_scale.hpp"
#include "training/uncertainty/interval_scale.hpp"

namespace difftree::detail {
namespace {

// With more inputs, a few hundred rows do not determine the length scales.
constexpr std::size_t kMaxInputsForProcess = 64;
// With more inputs, a polytope needs too many faces to approximate a smooth set.
constexpr std::size_t kMaxInputsForCuttingPlanes = 24;
constexpr std::size_t kMinDistinctRows = 4;
// In standard deviations of the output. A smaller error at an extreme only widens its interval.
constexpr double kMaxExtremeError = 1.0;
// In the corners of a box with many inputs the process is itself uncertain, by this many of its
// standard deviations.
constexpr double kProcessStddevCount = 3.0;

// Whether the model grossly overshoots the Gaussian process at one of its `extremes`, as a steep
// leaf can in a corner that has no rows.
bool has_spurious_extreme(const ErrorEstimator& estimator, const Matrix& extremes) {
  const Matrix differences = estimator.predict_disagreement(extremes);
  const Matrix squared_errors = estimator.estimate_squared_errors(extremes);
  // A model that is nearly as wrong at its rows is coarse, and no domain can correct that.
  const double max_row_error = std::sqrt(max_abs(estimator.sample_squared_errors().values()));
  const double tolerance = std::max(kMaxExtremeError, 2 * max_row_error);
  for (std::size_t e = 0; e < extremes.rows(); ++e) {
    const double overshoot = get_extreme_sign(e) * differences(e, e / 2);
    const double variance = std::max(squared_errors(e, e / 2) - square(overshoot), 0.0);
    if (overshoot > tolerance + kProcessStddevCount * std::sqrt(variance)) return true;
  }
  return false;
}

void calibrate_intervals(Model& model, const Dataset& data, const ValidationErrors& validation) {
  HeldOut& held_out = model.report.held_out.value();
  ErrorScale& error_scale = held_out.error_scale.value();
  const Matrix X = data.X.copy_rows(validation.rows);
  const Matrix predictions = predict(model, X, {.threads = 1});
  const Matrix prediction_columns = MatrixView(predictions).transposed().copy();
  const Matrix error_columns = MatrixView(validation.errors).transposed().copy();
  for (std::size_t k = 0; k < error_columns.rows(); ++k) {
    error_scale.magnitude_gains[k] =
        fit_magnitude_gain(prediction_columns.row(k), error_columns.row(k));
  }
  const Matrix scales = evaluate_error_scale(error_scale, X, predictions);
  Matrix scaled_errors = validation.errors;
  for (std::size_t e = 0; e < scales.size(); ++e) scaled_errors.data()[e] /= scales.data()[e];
  held_out.absolute_errors = summarize_held_out(scaled_errors).value().absolute_errors;
}

// The indicators of each categorical input sum to 1, so that every vertex is at real levels.
void append_level_equalities(const Model& model, HalfSpaces& cuts) {
  for (const auto& [first, count] : model.inputs.indicator_groups) {
    for (const double sign : {1.0, -1.0}) {
      Vector normal(model.input_count());
      std::fill_n(&normal[first], count, sign);
      append_half_space(cuts, normal, sign + 1e-9);
    }
  }
}

// Refines the domain over the numeric inputs alone, so that it holds for every combination of
// levels. The rows move to the levels of one row, and keep their residuals.
void refine_numeric_domain(Model& model, const Dataset& data, Monitor& monitor) {
  Model slice = model;
  slice.report.held_out.reset();
  slice.inputs.indicator_groups.clear();
  Box& box = slice.inputs.box.value();
  Matrix X = data.X.copy(), y = data.y.copy();
  const std::size_t reference = list_weighted_rows(X.rows(), data.weights).front();
  for (const auto& [first, count] : model.inputs.indicator_groups) {
    for (std::size_t j = first; j < first + count; ++j) {
      box.lo[j] = box.hi[j] = data.X(reference, j);
      for (std::size_t i = 0; i < X.rows(); ++i) X(i, j) = box.lo[j];
    }
  }
  add_scaled(y.values(), -1.0, predict(model, data.X, {.threads = 1}).values());
  add_scaled(y.values(), 1.0, predict(model, X, {.threads = 1}).values());
  estimate_uncertainty(slice, {.X = X, .y = y, .weights = data.weights}, {}, monitor);
  model.inputs.domain = std::move(slice.inputs.domain);
}

}  // namespace

void estimate_uncertainty(Model& model, const Dataset& data, const ValidationErrors& validation,
                          Monitor& monitor) {
  const std::size_t q = find_varying_inputs(model).size();
  DataDomain& domain = model.inputs.domain;
  const bool has_levels = !model.inputs.indicator_groups.empty();
  HalfSpaces user_cuts = domain.cuts;
  append_level_equalities(model, user_cuts);
  if (has_levels && !domain.is_whole_box()) refine_numeric_domain(model, data, monitor);
  const bool can_refine = q <= kMaxInputsForCuttingPlanes && !has_levels;
  const bool has_partial_design = can_refine && !domain.is_whole_box();
  if (q == 0 || q > kMaxInputsForProcess || (!has_partial_design && !model.report.held_out)) return;
  const std::optional<ErrorEstimator> estimator = ErrorEstimator::fit(model, data, monitor);
  // Without an estimate, the domain from the inputs and the single interval width remain valid.
  if (!estimator || estimator->sample_points().rows() < kMinDistinctRows) return;

  const RiskFunction risk(*estimator);
  const BoxCoordinates& coordinates = estimator->coordinates();
  const HalfSpaces cuts = coordinates.encode_half_spaces(user_cuts);
  SupportedRegions supported;
  if (!has_partial_design) supported = sample_boundary(risk, cuts);
  if (has_partial_design || (can_refine && has_spurious_extreme(*estimator, supported.extremes))) {
    supported = find_supported_regions(risk, cuts, monitor);
    domain = assemble_data_domain(cuts, supported.regions, data.X,
                                  list_weighted_rows(data.X.rows(), data.weights), coordinates);
  }
  if (!model.report.held_out) return;
  model.report.held_out->error_scale = fit_error_scale(*estimator, supported);
  if (!validation.rows.empty()) calibrate_intervals(model, data, validation);
}

}  // namespace difftree::detail
