#include "training/constrained/fit_constraints.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "certification/constraints/verifier.hpp"
#include "difftree/predict.hpp"
#include "geometry/affine_form.hpp"
#include "geometry/data_domain/box_coordinates.hpp"
#include "training/constrained/affine_correction.hpp"
#include "training/data/metrics.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kReportedRowViolationCount = 10;
// The proof repeats the fit's own search, so this limit only guards against round-off.
constexpr double kMaxProofSeconds = 600;
// In standard deviations; a smaller violation by a row is the round-off of its table.
constexpr double kMinRowViolation = 1e-6;
// A row contradicts a slope or a curvature if the constrained model misses it by this many times
// the unconstrained RMSE.
constexpr double kRowResidualRatio = 3.0;

std::vector<RowViolation> find_worst_rows(const Model& model, const Dataset& data,
                                          std::span<const ShapeConstraint> constraints,
                                          const Matrix& predictions, VectorView noise) {
  std::vector<RowViolation> worst;
  Vector x(data.X.cols()), y(data.y.cols());
  for (const std::size_t row : list_weighted_rows(data.X.rows(), data.weights)) {
    data.X.copy_row(row, x);
    data.y.copy_row(row, y);
    RowViolation largest{static_cast<std::int64_t>(row), 0, 0.0};
    for (const ShapeConstraint& constraint : constraints) {
      const bool is_value = constraint.kind == ShapeKind::value;
      const double sum = dot(constraint.outputs, y);
      const double violation = is_value
                                   ? sum + dot(constraint.inputs, x) - constraint.limit
                                   : std::abs(sum - dot(constraint.outputs, predictions.row(row)));
      const double threshold =
          kMinRowViolation *
              compute_term_magnitude(constraint.outputs, model.outputs.scaling.scale) +
          (is_value ? 0.0 : kRowResidualRatio * compute_term_magnitude(constraint.outputs, noise));
      if (violation <= std::max(threshold, largest.violation)) continue;
      largest.constraint = static_cast<std::int64_t>(constraint.source);
      largest.violation = violation;
    }
    if (largest.violation > 0) worst.push_back(largest);
  }
  std::ranges::stable_sort(worst, std::greater(), &RowViolation::violation);
  worst.resize(std::min(worst.size(), kReportedRowViolationCount));
  return worst;
}

}  // namespace

FitConstraints::FitConstraints(const Model& model, std::span<const IndicatorGroup> groups,
                               std::span<const std::string> texts, Monitor& monitor)
    : texts_(texts) {
  Model schema{.inputs = {.names = model.inputs.names}, .outputs = {.names = model.outputs.names}};
  schema.inputs.indicator_groups.assign(groups.begin(), groups.end());
  list_ = parse_shape_constraints(schema, texts);
  Box box = model.inputs.box.value();
  // Every level counts, even one that no row has.
  for (const auto [first, count] : groups) {
    std::ranges::fill(VectorSpan(box.lo).subspan(first, count), 0.0);
    std::ranges::fill(VectorSpan(box.hi).subspan(first, count), 1.0);
  }
  space_ = make_constraint_space(std::move(box), groups);
  check_consistency(standardize(list_, model), monitor);
}

void FitConstraints::certify(Model& model, const Dataset& data, Vector unconstrained_rmse,
                             Monitor& monitor) const {
  const Matrix predictions = predict(model, data.X, {.threads = monitor.threads()});
  std::vector<RowViolation> worst_rows =
      find_worst_rows(model, data, list_, predictions, unconstrained_rmse);
  model.report.constraints = {{texts_.begin(), texts_.end()},
                              compute_training_rmse(data, predictions),
                              std::move(unconstrained_rmse),
                              std::move(worst_rows)};
  const Verification result =
      verify_shape_constraints(model, list_, texts_, space_, Deadline(kMaxProofSeconds), monitor);
  if (result.status == VerifyStatus::holds) return;
  throw_invalid_input("the fit could not prove the constraint {}: {}",
                      quote_string(result.constraint),
                      result.status == VerifyStatus::violated
                          ? format_string("a violation of {:.3g} remains", result.violation)
                          : "the search did not finish");
}

Vector compute_training_rmse(const Dataset& data, const Matrix& predictions) {
  const RowIndices rows = list_weighted_rows(data.X.rows(), data.weights);
  Matrix errors = data.y.copy_rows(rows);
  add_scaled(errors.values(), -1.0, MatrixView(predictions).copy_rows(rows).values());
  return compute_column_rmse(errors);
}

}  // namespace difftree::detail
