#pragma once

// The convex relaxation of a network over a region, as one LP. Its variables are the inputs, then
// the outputs of the unstable units, each bounded by its chord and its tangents.

#include <cstdint>
#include <span>

#include "relaxation/relaxation.hpp"

namespace difftree::detail {

/// One thread's workspace.
class NetworkLp {
 public:
  explicit NetworkLp(const FlatNetwork& network) : network_(network) {}

  /// After it, bound_maximum returns a valid but loose bound, and an unspecified point.
  void set_deadline(const Deadline& deadline) { program_.set_deadline(deadline); }

  /// Relaxes a region that `relaxation` has just tightened, for maximising or minimising any form
  /// of the inputs and the first `units` units. Both must stay unchanged while this is used.
  void build_for_ranges(const Region& region, const Relaxation& relaxation, std::size_t units,
                        std::span<const AffineConstraintView> constraints);
  /// The same for maximising `objective` alone, which needs fewer variables: a unit whose increase
  /// benefits the objective and every constraint is replaced by its chord.
  void build_for_maximum(const Region& region, const Relaxation& relaxation,
                         const AffineFormView& objective,
                         std::span<const AffineConstraintView> constraints);

  /// Its form may depend only on the inputs, and its weights must stay unchanged while this is
  /// used.
  void add_constraint(const AffineConstraintView& constraint);

  /// An upper bound on sign * form, which is -inf if the relaxation is infeasible.
  double bound_maximum(const AffineFormView& form, double sign);

  // The following refer to the last bound_maximum, which must have been finite.
  VectorView point() const { return program_.point().first(network_.inputs); }
  /// The relaxed network's values at point().
  VectorView values() const { return values_; }
  /// Subtracts each constraint and split, times its multiplier, from `coefficients` (one per
  /// value).
  void subtract_dual_terms(VectorSpan coefficients) const;
  /// Of a constraint, numbered in the order given.
  double get_multiplier(std::size_t constraint) const {
    return program_.multiplier(constraint_rows_[region_->splits.size() + constraint].row);
  }
  /// Adds tangents to the smoothed units that lie below their parabola. False if none does.
  bool add_tangents();

 private:
  enum Direction : std::uint8_t { kUp = 1, kDown = 2 };
  struct ConstantTerm {
    double constant = 0.0;
    double error = 0.0;
  };
  struct ConstraintRow {
    AffineFormView form;
    std::size_t row;
  };

  void add_directions(const AffineFormView& form, unsigned directions);
  void add_constraint_directions(std::span<const AffineConstraintView> constraints);
  void choose_variables();
  void build(std::span<const AffineConstraintView> constraints);
  ConstantTerm expand_form(const AffineFormView& form, double factor,
                           VectorSpan coefficients) const;
  void add_row(double lo, double hi, ConstantTerm terms);
  void add_linear_bound(std::size_t unit, LinearBound line, bool above);

  const FlatNetwork& network_;
  const Region* region_ = nullptr;
  const Relaxation* relaxation_ = nullptr;
  std::size_t units_ = 0;
  std::vector<std::uint8_t> directions_;  // Per value.
  std::vector<std::size_t> variables_;    // Per unit: its variable, or 0 if it has none.
  Box box_;
  // Each value and each preactivation in terms of the LP's variables.
  Vector value_terms_;
  Vector preactivation_terms_;
  std::vector<ConstantTerm> value_constants_;
  std::vector<ConstantTerm> preactivation_constants_;
  LinearProgram program_;
  Vector row_;
  std::vector<ConstraintRow> constraint_rows_;
  Vector values_;
};

}  // namespace difftree::detail
