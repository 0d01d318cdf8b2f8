#pragma once

// A dense simplex method for long sequences of small, similar linear programs.

#include <cstdint>
#include <optional>
#include <vector>

#include "base/monitor.hpp"
#include "base/vectors.hpp"
#include "difftree/matrix.hpp"

namespace difftree::detail {

enum class LpStatus {
  optimal,     ///< point() satisfies every row to within kTolerance, and bound() is proven.
  infeasible,  ///< Proven by a Farkas ray, with round-off accounted for.
  stalled,     ///< Round-off or timeout. bound() is still proven, but point() may violate a row.
};

/// Optimises c . x over a finite box and rows lo <= a . x <= hi, in any units.
///
/// Each solve is warm-started from the previous vertex, whatever has changed since. A pivot costs
/// O(rows * variables). Copies are independent; assignment and reset() reuse memory.
class LinearProgram {
 public:
  /// The maximum violation of a row at point(), relative to that row's largest term over the box. A
  /// set that is infeasible by less than this, or than the round-off in its rows, may count as
  /// feasible.
  static constexpr double kTolerance = 1e-12;

  /// A basis: the active constraints and the basis inverse.
  class Vertex {
    friend LinearProgram;
    // Constraint j < n is the range of variable j, and constraint n + i is row i. A vertex has n
    // active constraints, one in each slot.
    std::vector<std::size_t> active;     // (n,): the constraint in each slot.
    std::vector<std::uint8_t> at_upper;  // (n,): whether its upper bound is the active one.
    std::vector<std::size_t> basic;      // The variables that are in no slot.
    Vector inverse;                      // (basic, n): each basic variable in terms of the slots.
    std::size_t update_count = 0;        // Pivots since the last refactorisation.
  };

  LinearProgram() = default;
  /// lo[j] == hi[j] fixes variable j.
  LinearProgram(VectorView lo, VectorView hi) { reset(lo, hi); }
  /// Removes all rows and sets a new box.
  void reset(VectorView lo, VectorView hi);

  std::size_t variable_count() const { return centre_.size(); }
  std::size_t row_count() const { return rows_.size(); }

  /// Adds lo <= a . x <= hi and returns its index. A side may be infinite, and lo == hi is an
  /// equality. If `a` is shorter than x, the remaining coefficients are 0.
  std::size_t add_row(VectorView a, double lo, double hi);
  std::size_t add_at_most(VectorView a, double hi) { return add_row(a, -kInfinity, hi); }
  std::size_t add_at_least(VectorView a, double lo) { return add_row(a, lo, kInfinity); }
  /// Two infinite bounds disable the row.
  void set_row_bounds(std::size_t row, double lo, double hi);
  /// Keeps the first `count` rows.
  void truncate_rows(std::size_t count);
  /// lo <= hi, both within the box given to reset().
  void set_variable_bounds(std::size_t variable, double lo, double hi);

  /// After the deadline, a solve that needs many pivots returns LpStatus::stalled.
  void set_deadline(const Deadline& deadline) { deadline_ = deadline; }

  /// `c` may be shorter than x, like a row; if it is empty, any feasible point is optimal.
  LpStatus maximize(VectorView c) { return solve(c, 1.0); }
  LpStatus minimize(VectorView c) { return solve(c, -1.0); }

  // The results of the last solve. The point is always within the box.
  VectorView point() const { return point_; }
  /// c . point()
  double value() const { return value_; }
  /// A bound on the optimum that holds in exact arithmetic: an upper bound after maximize and a
  /// lower one after minimize. It is infinite if the problem is infeasible.
  double bound() const { return bound_; }
  /// The optimum's derivative with respect to the row's active bound, or 0 if the row is inactive.
  double multiplier(std::size_t row) const;

  /// For backtracking: a vertex may be restored while the rows that it was saved with still exist.
  const Vertex& vertex() const { return vertex_; }
  void restore(const Vertex& vertex) {
    vertex_ = vertex;
    feasible_ = false;
  }

 private:
  // Internally x = centre + unit * z and each row is divided by its `unit`. All units are powers of
  // two, so only the shift by the centre rounds.
  struct Row {
    long double shift = 0.0;  // a . centre
    double magnitude = 0.0;   // |a| . |centre|
    double unit = 1.0;
    double max_activity = 0.0;  // An upper bound on |scaled a . z| over the box.
  };
  struct Range {
    double lo = 0.0;
    double hi = 0.0;
    double rounding = 0.0;  // A bound on the round-off in lo and hi.
  };
  struct ConstraintViolation {
    std::size_t constraint = 0;
    double sign = 0.0;  // +1 above the range, -1 below.
    double amount = 0.0;
  };
  struct Candidate {
    std::size_t slot;
    double ratio;
    double pivot;
  };

  LpStatus solve(VectorView c, double sense);
  bool has_infeasible_row() const;
  bool is_deadline_exceeded() const { return deadline_ && deadline_->is_exceeded(); }
  LpStatus run_dual_simplex(bool has_objective);
  void store_solution(VectorView c);
  Row scale_form(VectorView a, double factor, VectorSpan scaled) const;
  VectorView get_coefficients(std::size_t row) const;
  Range get_finite_range(std::size_t constraint) const;
  void express_in_basis(VectorView form, VectorSpan in_slots) const;
  void express_constraint(std::size_t constraint);
  void pivot(std::size_t slot, std::size_t constraint);
  void reset_basis();
  void refactor();
  void compute_duals();
  void perturb_duals(double size);
  double get_active_bound(std::size_t slot) const;
  void compute_point();
  double refine_point();
  void store_column_entries(std::size_t row);
  void evaluate_constraints(VectorView z, Vector& activities) const;
  ConstraintViolation find_max_violation();
  void mark_active_constraints();
  void run_primal_simplex();
  std::size_t find_steepest_edge();
  bool run_dual_pivot(const ConstraintViolation& violation);
  bool prove_infeasible(const ConstraintViolation& violation);
  double compute_proven_maximum(VectorView weights);

  Vector centre_;
  Vector unit_;
  Vector box_lo_;
  Vector box_hi_;
  Vector coefficients_;     // (rows, n), scaled.
  Vector negated_columns_;  // (n, row_capacity_): the same, transposed and negated.
  std::size_t row_capacity_ = 0;
  std::vector<Row> rows_;
  std::vector<Range> ranges_;  // Of every constraint, scaled.
  Vertex vertex_;
  std::optional<Deadline> deadline_;
  bool feasible_ = false;  // z_ and activities_ belong to vertex_, which is feasible.

  Vector objective_;  // Scaled, and signed so that it is maximised.
  double objective_unit_ = 1.0;
  Vector duals_;  // objective = sum of duals[slot] * (the constraint in that slot)
  Vector z_;
  Vector activities_;  // Each constraint at z_.
  Vector point_;
  double value_ = 0.0;
  double bound_ = 0.0;

  Vector entering_;  // The entering constraint in terms of the slots.
  Vector work_;
  Vector residual_;
  Vector rates_;               // The derivative of each activity along an edge.
  Vector allowed_violations_;  // The violation that each constraint may keep in this solve.
  std::vector<Candidate> candidates_;
};

}  // namespace difftree::detail
