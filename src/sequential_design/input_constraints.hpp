#pragma once

#include <cstddef>
#include <vector>

#include "sequential_design/design_space.hpp"
#include "solvers/sqp.hpp"

namespace difftree::detail {

/// The constraints that refer to inputs alone, as rows c == 0 and then rows c <= 0. Each row is
/// divided by its typical variation over the space.
class InputConstraints {
 public:
  /// `space` must outlive this object.
  InputConstraints(const DesignSpace& space, const std::vector<Constraint>& constraints);

  std::size_t row_count() const { return rows_.size(); }
  std::size_t equality_count() const { return equality_count_; }

  /// Writes the first row_count() constraints of `evaluation`.
  void differentiate(VectorView point, SqpEvaluation& evaluation) const;
  /// The largest violation of a row; infinite where one is undefined.
  double compute_violation(VectorView point) const;
  /// Whether every row holds up to round-off.
  bool is_satisfied(VectorView point) const { return compute_violation(point) <= 1e-12; }
  /// Whether, to first order, rounding errors of at most `radii` in the coordinates of `point`
  /// explain the violation of every row.
  bool is_satisfied_within(VectorView point, VectorView radii) const;
  /// Moves `point` to a nearby one with whole integer inputs and the same levels that satisfies the
  /// constraints. Returns false if it finds none.
  bool repair_point(Vector& point) const;

 private:
  struct Row {
    Expression expression;
    double bound = 0.0;
    double factor = 1.0;  // c = factor * (expression - bound)
  };

  void project_point(const Box& box, Vector& point) const;

  const DesignSpace& space_;
  std::vector<Row> rows_;
  std::size_t equality_count_ = 0;
};

}  // namespace difftree::detail
