#pragma once

// The intersection of a box with a stack of half-spaces, for depth-first traversals of a tree.

#include <cstdint>
#include <optional>
#include <vector>

#include "difftree/bounds.hpp"
#include "solvers/lp.hpp"

namespace difftree::detail {

/// The largest ball inside a set. Its radius is in units of the polytope's `scale`, capped at 1.
struct Ball {
  Vector centre;
  double radius = 0.0;
};

/// Membership is defined as in crisp routing: `dot(normal, x)` is compared in floating point. An
/// axis-aligned half-space tightens the box exactly, and no LP is solved until an oblique
/// half-space is pushed.
class Polytope {
 public:
  /// `scale` (p,) is the unit of length along each input.
  Polytope(const Box& box, VectorView scale);
  /// Removes all half-spaces and sets a box of the same dimension, reusing memory.
  void reset(const Box& box);
  /// Restricts the set to the hyperplane normal . x == threshold, within which balls are then
  /// measured. Call it before any push, with a normal that has two or more free inputs.
  void restrict_to_hyperplane(VectorView normal, double threshold);

  /// Keeps normal . x <= threshold if `left`, else normal . x > threshold.
  void push(VectorView normal, double threshold, bool left = true);
  void push_all(const HalfSpaces& half_spaces);
  std::size_t depth() const { return steps_.size(); }
  /// Undoes pushes until `depth` are left.
  void truncate(std::size_t depth);

  /// Known without an LP: no floating-point vector is a member.
  bool is_trivially_empty() const { return !steps_.empty() && steps_.back().empty; }
  /// Known without an LP: two opposite faces coincide, so that there is no interior.
  bool is_trivially_flat() const { return !steps_.empty() && steps_.back().flat; }
  bool is_box() const { return rows_.empty() && plane_.empty(); }
  /// The closure of the initial box, tightened by the axis-aligned half-spaces.
  const Box& box() const { return box_; }
  /// The oblique half-spaces, closed, without those that the box and the other rows imply.
  HalfSpaces find_irredundant_rows();

  /// Returns nullopt if the set is proven empty.
  std::optional<Ball> find_largest_ball();
  /// An LP cannot distinguish a smaller radius from 0.
  double get_radius_resolution() const { return is_box() ? 0.0 : radius_resolution_; }

  /// Maximises c . x over the closure. False if that is proven empty.
  bool maximize(VectorView c);
  /// After `maximize`: the maximiser, and an upper bound on the maximum that includes LP round-off.
  VectorView point() const { return point_; }
  double bound() const { return bound_; }

  /// Ignores restrict_to_hyperplane, because almost no floating-point vector lies on a hyperplane.
  bool contains(VectorView x) const;
  /// Corrects an x that violates a half-space by round-off, so that `contains` holds. False on
  /// failure.
  bool correct_rounding_violation(VectorSpan x) const;

 private:
  struct Step {
    std::size_t rows = 0;  // Oblique rows before this step.
    std::optional<std::size_t> input;
    double lo = 0.0, hi = 0.0, member_lo = 0.0, member_hi = 0.0;  // Of `input`, before this step.
    bool empty = false;
    bool flat = false;
    double radius = 1.0;  // An upper bound on the inscribed radius.
  };
  struct Row {
    double limit;  // coefficients . x <= limit
    bool strict;
  };
  /// An LP that is synchronised with the stack on demand.
  struct IncrementalLp {
    LinearProgram lp;
    bool started = false;
    std::size_t first_row = 0;  // The LP index of the stack's first row.
    std::size_t rows = 0;       // The number of stack rows that are still valid in the LP.
    Box box;

    /// Call after adding the permanent rows to `lp`.
    void start(const Box& initial_box);
    /// Whether the range of an input has changed since the last call.
    bool update_input_range(const Box& current, std::size_t input);
  };

  bool is_free(std::size_t input) const { return initial_box_.lo[input] < initial_box_.hi[input]; }
  VectorView get_coefficients(std::size_t row) const;
  bool satisfies_row(std::size_t row, VectorView x) const;
  void add_axis_aligned_row(Step& step, VectorView normal, double threshold, bool left);
  void add_oblique_row(Step& step, VectorView normal, double threshold, bool left);
  bool move_onto_row(std::size_t row, std::size_t input, VectorSpan x) const;
  double compute_length_in_plane(VectorView normal) const;
  void update_range_lp();
  void start_ball_lp();
  void update_ball_lp();
  double compute_max_radius() const;
  bool maximize_clearance(double radius);
  double compute_clearance_slope();
  std::optional<Ball> find_ball_by_lp();

  Vector scale_;
  Box initial_box_;
  Box box_;
  Box member_box_;  // box_ with each open side moved inwards by one ulp.
  Vector plane_;
  Vector plane_direction_;  // Its unit normal in scaled coordinates.
  double plane_threshold_ = 0.0;
  double radius_resolution_ = 0.0;

  std::vector<Step> steps_;
  std::vector<Row> rows_;
  Vector coefficients_;  // (rows, p)

  IncrementalLp range_;
  IncrementalLp ball_;
  Vector unit_ball_extents_;  // (p,): the extent of a unit ball along each input.
  Vector point_;
  double bound_ = 0.0;
  Vector work_;
};

/// The only input that has a non-zero coefficient and is not fixed by the box, if there is exactly
/// one.
std::optional<std::size_t> find_single_free_input(VectorView normal, const Box& box);

/// For a split with one free input: the value of that input which routes left and is nearest to the
/// right side. It is infinite if the whole box routes to one side.
double find_last_left_value(VectorView normal, double threshold, std::size_t input, const Box& box);

}  // namespace difftree::detail
