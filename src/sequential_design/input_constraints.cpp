#include "sequential_design/input_constraints.hpp"

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

// The median over random points of the largest slope, or 1 if that is 0.
double estimate_expression_scale(const DesignSpace& space, const Expression& expression) {
  Random random(0);
  Vector slopes(15), gradient(space.size());
  for (double& slope : slopes) {
    space.evaluate(expression, space.draw_point(random), {}, gradient);
    slope = max_abs(gradient);
  }
  std::ranges::sort(slopes);
  return slopes[slopes.size() / 2] > 0 ? slopes[slopes.size() / 2] : 1.0;
}

}  // namespace

InputConstraints::InputConstraints(const DesignSpace& space,
                                   const std::vector<Constraint>& constraints)
    : space_(space) {
  for (const auto& [expression, lo, hi] : constraints) {
    const double factor = 1 / estimate_expression_scale(space, expression);
    if (lo == hi) {
      rows_.insert(rows_.begin(), {expression, lo, factor});
      ++equality_count_;
      continue;
    }
    if (std::isfinite(hi)) rows_.push_back({expression, hi, factor});
    if (std::isfinite(lo)) rows_.push_back({expression, lo, -factor});
  }
}

void InputConstraints::differentiate(VectorView point, SqpEvaluation& evaluation) const {
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    const VectorSpan gradient = evaluation.jacobian.row(i);
    const double value = space_.evaluate(rows_[i].expression, point, {}, gradient);
    evaluation.constraints[i] = rows_[i].factor * (value - rows_[i].bound);
    scale(gradient, rows_[i].factor);
  }
}

double InputConstraints::compute_violation(VectorView point) const {
  double violation = 0.0;
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    const Row& row = rows_[i];
    const double value = row.factor * (space_.evaluate(row.expression, point, {}) - row.bound);
    if (std::isnan(value)) return kInfinity;
    violation = std::max(violation, i < equality_count_ ? std::abs(value) : value);
  }
  return violation;
}

bool InputConstraints::is_satisfied_within(VectorView point, VectorView radii) const {
  // Fractions of an input's range. They keep a short exact value, such as 0.5, from excusing a real
  // violation. The second is smaller because rounded values can satisfy an inequality exactly.
  constexpr double kMaxEqualityRadius = 5e-3, kMaxInequalityRadius = 1e-5;
  Vector gradient(space_.size());
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    const Row& row = rows_[i];
    const bool is_equality = i < equality_count_;
    const double value =
        row.factor * (space_.evaluate(row.expression, point, {}, gradient) - row.bound);
    double tolerance = 0.0;
    for (std::size_t j = 0; j < gradient.size(); ++j) {
      const double slope = std::abs(row.factor * gradient[j]);
      if (!std::isfinite(slope)) continue;
      tolerance +=
          slope * std::min(radii[j], is_equality ? kMaxEqualityRadius : kMaxInequalityRadius);
    }
    if (std::isnan(value) || (is_equality ? std::abs(value) : value) > tolerance + 1e-12)
      return false;
  }
  return true;
}

// With no objective, each step of SQP is the shortest Newton step onto the constraints.
void InputConstraints::project_point(const Box& box, Vector& point) const {
  // A margin keeps an inequality true in any order of evaluation.
  constexpr double kMargin = 1e-11;
  for (const double margin : {kMargin, 0.0}) {
    const auto function = [&](VectorView x, SqpEvaluation& evaluation) {
      differentiate(x, evaluation);
      for (std::size_t i = equality_count_; i < rows_.size(); ++i)
        evaluation.constraints[i] += margin;
    };
    minimize_sqp(function, box.lo, box.hi, point,
                 {.constraint_count = rows_.size(),
                  .equality_count = equality_count_,
                  .max_evaluations = 30,
                  .step_tolerance = 1e-15});
    const double violation = compute_violation(point);
    if (violation <= 1e-12 || violation > 100 * kMargin) return;
  }
}

bool InputConstraints::repair_point(Vector& point) const {
  Vector rounded = point;
  for (std::size_t j = 0; j < point.size(); ++j) rounded[j] = space_.round_coordinate(j, point[j]);
  if (is_satisfied(rounded) && (equality_count_ > 0 || compute_violation(rounded) == 0)) {
    point = rounded;
    return true;
  }
  point = rounded;
  Box box = space_.make_relaxed_box(point);
  project_point(box, point);
  for (std::size_t j = 0; j < point.size() && is_satisfied(point); ++j) {
    if (!space_.is_integer(j) || space_.count_values(j) == 1) continue;
    const Vector relaxed = point;
    const double nearest = space_.round_coordinate(j, relaxed[j]);
    const double other = nearest + std::copysign(space_.get_spacing(j), relaxed[j] - nearest);
    for (const double value : {nearest, space_.round_coordinate(j, other)}) {
      point = relaxed;
      point[j] = box.lo[j] = box.hi[j] = value;
      project_point(box, point);
      if (is_satisfied(point)) break;
    }
  }
  return is_satisfied(point);
}

}  // namespace difftree::detail
