#include "optimization/interval_margins.hpp"

#include <algorithm>
#include <cmath>

#include "difftree/distribution.hpp"
#include "difftree/predict.hpp"
#include "problem/expression_evaluation.hpp"

namespace difftree::detail {
namespace {

// The step of the margin's finite differences, as a fraction of an input's range.
constexpr double kMarginStepFraction = 0.01;
constexpr double kMinMixtureRisk = 1e-9;

// The expression's largest increase, times `sign`, at the two corners of the intervals that its
// gradient points to and from.
double compute_margin(const ChanceConstraint& constraint, VectorView x, VectorView y,
                      const Box& intervals, double& value) {
  Vector gradient(x.size() + y.size());
  value = differentiate_expression(constraint.expression, x, y, gradient);
  const Box point{to_vector(x), to_vector(x)};
  bool is_defined = bound_expression(constraint.expression, point, intervals).is_finite();
  double margin = 0.0;
  Vector corner(y.size());
  for (const bool is_uphill : {true, false}) {
    for (std::size_t k = 0; k < y.size(); ++k) {
      corner[k] = (gradient[x.size() + k] > 0) == is_uphill ? intervals.hi[k] : intervals.lo[k];
    }
    const double increase =
        constraint.sign * (evaluate_expression(constraint.expression, x, corner) - value);
    // The intervals may extend past the domain of a root or a logarithm on the harmless side.
    if (std::isfinite(increase)) margin = std::max(margin, increase);
    if (is_uphill == (constraint.sign > 0))
      is_defined = std::isfinite(increase) && (is_defined || increase > 0);
  }
  // Where the intervals contain a pole, the margin only has to exceed the slack.
  return is_defined
             ? margin
             : margin + 2 * (std::abs(constraint.limit - value) + std::abs(value)) + kEpsilon;
}

}  // namespace

double get_min_risk(const Model& model) {
  if (!model.get_soft_trees().empty()) return kMinMixtureRisk;
  return 0.5 / static_cast<double>(model.report.held_out->rows + 1) * (1 + 1e-9);
}

MarginValues compute_margins(const Model& model, const ChanceConstraint& constraint, MatrixView X) {
  const PredictOptions options{.threads = 1};
  const Matrix Y = predict(model, X, options);
  // A one-sided risk is half that of a two-sided interval.
  const double level = std::max(1 - 2 * std::max(constraint.risk, get_min_risk(model)), 1e-6);
  const auto [lower, upper] = predict_interval(model, X, level, options);
  MarginValues values;
  Vector x(X.cols());
  for (std::size_t i = 0; i < X.rows(); ++i) {
    for (std::size_t j = 0; j < x.size(); ++j) x[j] = X(i, j);
    double value = 0.0;
    values.margins.push_back(compute_margin(
        constraint, x, Y.row(i), {to_vector(lower.row(i)), to_vector(upper.row(i))}, value));
    values.slacks.push_back(constraint.sign * (constraint.limit - value));
  }
  return values;
}

AffineExpression linearize_margin(const Model& model, const ChanceConstraint& constraint,
                                  const OptimizationProblem& problem, VectorView x) {
  Vector steps;
  for (const auto& [type, lo, hi] : problem.variables)
    steps.push_back(kMarginStepFraction * (hi - lo));
  for (const auto& [first, count] : problem.indicator_groups) {
    std::ranges::fill(VectorSpan(steps).subspan(first, count), 0.0);
  }
  Matrix X(0, x.size());
  X.append_row(x);
  for (std::size_t j = 0; j < x.size(); ++j) {
    if (steps[j] == 0) continue;
    for (const double direction : {-1.0, 1.0}) {
      X.append_row(x);
      X(X.rows() - 1, j) += direction * steps[j];
    }
  }
  const Vector margins = compute_margins(model, constraint, X).margins;
  AffineExpression tangent{{}, margins[0]};
  for (std::size_t j = 0, row = 1; j < x.size(); ++j) {
    if (steps[j] == 0) continue;
    // The smaller one-sided difference ignores a jump of the model on the other side.
    const double backward = margins[0] - margins[row], forward = margins[row + 1] - margins[0];
    row += 2;
    if (!(backward * forward > 0)) continue;
    const double slope = (std::abs(backward) < std::abs(forward) ? backward : forward) / steps[j];
    tangent.add_term(j, slope);
    tangent.constant -= slope * x[j];
  }
  return tangent;
}

}  // namespace difftree::detail
