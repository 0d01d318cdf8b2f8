#include "training/smoother/knot_projection.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "solvers/banded_interior_point.hpp"
#include "solvers/constrained_least_squares.hpp"

namespace difftree::detail {
namespace {

// Limits on the penalty's weight, relative to the rows' total, within which the matrix factorises
// accurately. The fit no longer changes beyond them.
constexpr double kMinRelativeKnotWeight = 1e-10;
constexpr double kMaxRelativeKnotWeight = 1e6;
// The interior-point method relaxes each side of an equality by this much, to have an interior.
constexpr double kKnotEqualitySlack = 1e-9;

// (knots, 3): entry (k, k - offset) of the matrix of the penalised squared error, per unit of the
// rows' weight.
Matrix build_knot_bands(const KnotSystem& system, Penalty penalty, double weight) {
  const double total = system.compute_total_weight();
  const double relative = std::clamp(penalty == Penalty::tv ? 0.0 : weight / total,
                                     kMinRelativeKnotWeight, kMaxRelativeKnotWeight);
  const Vector stencil = penalty == Penalty::h2 ? Vector{1, -2, 1} : Vector{1, -1};
  Matrix bands(system.size(), 3);
  for (std::size_t k = 0; k < system.size(); ++k) {
    bands(k, 0) += system.diagonal[k] / total;
    if (k > 0) bands(k, 1) += system.off_diagonal[k - 1] / total;
    for (std::size_t i = 0; k + stencil.size() <= system.size() && i < stencil.size(); ++i) {
      for (std::size_t j = 0; j <= i; ++j)
        bands(k + i, i - j) += relative * stencil[i] * stencil[j];
    }
  }
  return bands;
}

// Unknown knot * (coupled outputs) + position is the change of a value.
class KnotProjector {
 public:
  KnotProjector(Matrix& values, const CoupledOutputs& coupled, const Box& box, Monitor& monitor)
      : values_(values),
        coupled_(coupled),
        output_count_(coupled.outputs.size()),
        lo_(box.lo[0]),
        spacing_((box.hi[0] - lo_) / (values.cols() - 1)),
        monitor_(monitor) {}

  // Moves to within round-off of the solution, in linear time. `bands` has one entry per output.
  void approach_solution(const std::vector<Matrix>& bands) {
    Matrix interleaved(values_.cols() * output_count_, 3 * output_count_);
    for (std::size_t u = 0; u < interleaved.rows(); ++u) {
      for (std::size_t offset = 0; offset < 3; ++offset) {
        interleaved(u, offset * output_count_) =
            bands[u % output_count_](u / output_count_, offset);
      }
    }
    std::vector<AffineExpression> rows;
    for (const ShapeConstraint& constraint : coupled_.constraints) {
      for (AffineExpression& row : list_rows(constraint)) {
        row.scale(1 / norm(row.terms.coefficients));
        if (constraint.is_equality) row.constant -= kKnotEqualitySlack;
        rows.push_back(std::move(row));
      }
    }
    add_changes(minimize_banded_quadratic(interleaved, rows, monitor_));
  }

  // Projects exactly, in cubic time unless no violation remains. False if there is no solution.
  bool remove_violations(const std::vector<Matrix>& bands) {
    const auto is_satisfied = [&](const ShapeConstraint& constraint) {
      return std::ranges::all_of(list_rows(constraint), [](const AffineExpression& row) {
        return row.constant <= ConstrainedLeastSquares::kTolerance;
      });
    };
    if (std::ranges::all_of(coupled_.constraints, is_satisfied)) return true;
    const std::size_t count = values_.cols() * output_count_;
    ConstrainedLeastSquares solver(count);
    for (const ShapeConstraint& constraint : coupled_.constraints) {
      if (!is_value_equality(constraint)) continue;
      for (const AffineExpression& row : list_rows(constraint)) solver.add_equalities({&row, 1});
    }
    Matrix hessian(count, count);
    for (std::size_t u = 0; u < count; ++u) {
      for (std::size_t offset = 0; offset < 3 && offset * output_count_ <= u; ++offset) {
        const std::size_t other = u - offset * output_count_;
        hessian(u, other) = hessian(other, u) = bands[u % output_count_](u / output_count_, offset);
      }
    }
    solver.factorize(std::move(hessian));
    solver.set_right_side(Vector(count));
    for (const ShapeConstraint& constraint : coupled_.constraints) {
      if (is_value_equality(constraint)) continue;
      for (AffineExpression& row : list_rows(constraint)) solver.add_inequality(std::move(row));
    }
    if (!solver.solve(monitor_)) return false;
    add_changes(solver.solution());
    return true;
  }

 private:
  // The constraint's excess at each knot, or on each interval for a slope.
  std::vector<AffineExpression> list_rows(const ShapeConstraint& constraint) const {
    const bool is_value = constraint.kind == ShapeKind::value;
    Vector stencil{1.0};
    if (constraint.kind == ShapeKind::slope)
      stencil = {-constraint.inputs[0], constraint.inputs[0]};
    if (constraint.kind == ShapeKind::curvature) stencil = {-1.0, 2.0, -1.0};
    if (!is_value) scale(stencil, 1 / spacing_);
    std::vector<AffineExpression> rows(values_.cols() + 1 - stencil.size());
    for (std::size_t first = 0; first < rows.size(); ++first) {
      AffineExpression& row = rows[first];
      for (std::size_t term = 0; term < stencil.size() * output_count_; ++term) {
        const std::size_t knot = first + term / output_count_,
                          k = coupled_.outputs[term % output_count_];
        const double weight = stencil[knot - first] * constraint.outputs[k];
        if (weight == 0) continue;
        row.add_term(first * output_count_ + term, weight);
        row.constant += weight * values_(k, knot);
      }
      if (is_value) row.constant += constraint.inputs[0] * (lo_ + first * spacing_);
      row.constant -= constraint.limit;
    }
    return rows;
  }

  void add_changes(VectorView changes) {
    for (std::size_t u = 0; u < changes.size(); ++u) {
      values_(coupled_.outputs[u % output_count_], u / output_count_) += changes[u];
    }
  }

  Matrix& values_;
  const CoupledOutputs& coupled_;
  std::size_t output_count_;
  double lo_;
  double spacing_;
  Monitor& monitor_;
};

}  // namespace

void project_knot_values(Matrix& values, const KnotSystem& system, Penalty penalty,
                         VectorView weights, const ScaledConstraints& constraints,
                         Monitor& monitor) {
  for (const CoupledOutputs& coupled : partition_by_outputs(constraints.list)) {
    check_coefficient_count(coupled.outputs.size() * system.size(), coupled, constraints.texts);
    std::vector<Matrix> bands;
    bands.reserve(coupled.outputs.size());
    for (const std::size_t k : coupled.outputs)
      bands.push_back(build_knot_bands(system, penalty, weights[k]));
    KnotProjector projector(values, coupled, constraints.space.box, monitor);
    projector.approach_solution(bands);
    require(projector.remove_violations(bands),
            "no curve with these knots meets the constraints {}",
            quote_constraints(coupled.constraints, constraints.texts));
  }
}

}  // namespace difftree::detail
