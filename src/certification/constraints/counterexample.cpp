#include "certification/constraints/counterexample.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "certification/constraints/constraint_space.hpp"
#include "difftree/predict.hpp"

namespace difftree::detail {
namespace {

constexpr int kStepHalvingCount = 60;

// The points violation.point + t * violation.direction in a box.
class Chord {
 public:
  Chord(const ShapeViolation& violation, const Box& box) : violation_(violation), box_(box) {
    for (const std::size_t j : list_nonzero_indices(violation.direction)) {
      const double to_lo = (box.lo[j] - violation.point[j]) / violation.direction[j];
      const double to_hi = (box.hi[j] - violation.point[j]) / violation.direction[j];
      min_step = std::max(min_step, std::min(to_lo, to_hi));
      max_step = std::min(max_step, std::max(to_lo, to_hi));
    }
  }

  Matrix compute_points(VectorView steps) const {
    Matrix points;
    for (const double step : steps) {
      Vector x = violation_.point;
      add_scaled(x, step, violation_.direction);
      for (std::size_t j = 0; j < x.size(); ++j) x[j] = std::clamp(x[j], box_.lo[j], box_.hi[j]);
      points.append_row(x);
    }
    return points;
  }

  double min_step = -kInfinity;
  double max_step = kInfinity;

 private:
  const ShapeViolation& violation_;
  const Box& box_;
};

}  // namespace

Verification make_counterexample(const Model& model, const ShapeConstraint& constraint,
                                 const ShapeViolation& violation, const Box& box) {
  const auto evaluate = [&](const Matrix& points) {
    const Matrix outputs = predict(model, points, {.threads = 1});
    Vector values(points.rows());
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = dot(constraint.outputs, outputs.row(i));
    }
    return values;
  };
  Verification result{.status = VerifyStatus::violated, .counterexample = violation.point};
  if (constraint.kind == ShapeKind::value) {
    result.points.append_row(violation.point);
    result.violation =
        evaluate(result.points)[0] + dot(constraint.inputs, violation.point) - constraint.limit;
    return result;
  }

  const Chord chord(violation, box);
  const bool is_slope = constraint.kind == ShapeKind::slope;
  double max_excess = -kInfinity;
  for (int halving = 0; halving < kStepHalvingCount; ++halving) {
    const double step = std::ldexp(chord.max_step - chord.min_step, -halving);
    const double before = std::max(-step, chord.min_step), after = std::min(step, chord.max_step);
    const double both = std::min(-before, after);
    // A jump bends the chord upwards on one of its sides only.
    for (const auto& [start, end] : {std::pair{-both, both}, {before, 0.0}, {0.0, after}}) {
      Matrix points = chord.compute_points(is_slope ? Vector{start, end}
                                                    : Vector{start, (start + end) / 2, end});
      const Vector values = evaluate(points);
      const double excess = is_slope ? values[1] - values[0] - constraint.limit * (end - start)
                                     : values[1] - (values[0] + values[2]) / 2;
      if (start == end || excess <= max_excess) continue;
      max_excess = excess;
      result.points = std::move(points);
    }
  }
  if (!is_slope) result.counterexample = to_vector(result.points.row(1));
  result.violation = !is_slope ? max_excess : violation.is_jump ? kInfinity : violation.excess;
  return result;
}

}  // namespace difftree::detail
