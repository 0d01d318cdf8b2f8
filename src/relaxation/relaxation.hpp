#pragma once

// Bounds on a network over a region: interval arithmetic, then linear bounds back-substituted to
// the inputs (as in CROWN) and maximised over a polytope that contains the region. Every bound
// includes round-off.

#include <array>
#include <span>

#include "base/monitor.hpp"
#include "kernels/sweeps.hpp"
#include "relaxation/flat_network.hpp"
#include "relaxation/region.hpp"
#include "solvers/lp.hpp"

namespace difftree::detail {

/// slope * preactivation + offset
struct LinearBound {
  double slope = 0.0;
  double offset = 0.0;
};
/// An upper bound on a unit's output for preactivations in [lo, hi].
LinearBound compute_chord(double lo, double hi, double band);
/// A lower bound on a unit's output everywhere, which is tight at `preactivation`.
LinearBound compute_tangent(double preactivation, double band);

/// Which ranges are tightened beyond interval arithmetic.
enum class TighteningMode {
  signs,                   ///< Unstable units; in the last layer, only until their sign is known.
  unstable_units,          ///< Unstable units.
  unstable_units_and_box,  ///< Unstable units and the region's box.
  all,                     ///< Every unit.
};

/// One thread's workspace. Results are independent of any use before the last `tighten`.
class Relaxation {
 public:
  Relaxation(const FlatNetwork& network, const Deadline& deadline, Monitor& monitor);

  /// Tightens the region's ranges to the points that also satisfy `constraints`. Returns false if
  /// there are none. After the deadline it uses only interval arithmetic.
  bool tighten(Region& region, TighteningMode mode,
               std::span<const AffineConstraintView> constraints = {});

  // The following methods refer to the region last tightened. This LP's feasible set contains every
  // feasible point of it: its rows are rows(), and its box is the region's.
  LinearProgram& polytope() { return polytope_; }
  /// Begins with one row for each of the region's splits.
  const HalfSpaces& rows() const { return rows_; }
  /// A bound on the round-off in a form's value.
  double bound_round_off(const AffineFormView& form) const;

  /// An upper bound on sign * form. Afterwards slope() . x + offset() is a linear upper bound on
  /// it.
  double bound_maximum(const AffineFormView& form, double sign);
  VectorView slope() const { return slope_; }
  double offset() const { return offset_; }

 private:
  struct Query {
    const AffineFormView* form;
    double sign;
  };
  struct Interval {
    double lo;
    double hi;
    double round_off;
  };

  Interval compute_interval(const AffineFormView& form) const;
  void set_inputs(const Box& box);
  bool propagate_intervals(Region& region, std::size_t begin, std::size_t end);
  void relax_unit(const Region& region, std::size_t unit);
  void back_substitute(std::span<const Query> queries);
  void load_column(std::size_t column);
  void build_polytope(const Region& region, std::span<const AffineConstraintView> constraints);
  bool shrink_box(Region& region);
  double maximize_over_box() const;
  double maximize_over_polytope();
  bool is_exceeded_at_known_vertex(double level) const;
  bool tighten_units(Region& region, std::span<const std::size_t> units, TighteningMode mode);
  bool is_deadline_exceeded();

  const FlatNetwork& network_;
  const Deadline& deadline_;
  Monitor& monitor_;
  const SweepKernels& sweeps_ = kernels<SweepKernels>();

  Vector centres_;  // Of each value's range.
  Vector radii_;
  Vector round_offs_;  // Of each preactivation.
  std::vector<SweepStep> steps_;
  Vector table_;  // (values, kSweepWidth)
  std::array<double, kSweepWidth> constants_{};
  std::vector<Query> queries_;
  Vector limits_;
  std::vector<std::size_t> selected_units_;
  Vector slope_;
  double offset_ = 0.0;
  HalfSpaces rows_;
  LinearProgram polytope_;
  Vector vertices_;  // The polytope's vertices found by earlier LPs, row-major.
};

}  // namespace difftree::detail
