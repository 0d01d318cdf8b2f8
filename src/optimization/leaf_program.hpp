#pragma once

// The problem within one leaf of a tree and one convex part of the domain: a linear program.

#include <optional>
#include <span>
#include <vector>

#include "geometry/affine_form.hpp"
#include "geometry/leaf_cells.hpp"
#include "geometry/slabs.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// Sets `result` to factor * expression as a function of x alone, with the outputs of this leaf.
void substitute_leaf(const AffineExpression& expression, double factor, const AffineTree& tree,
                     std::size_t leaf, AffineForm& result);

/// A point that routes to the leaf and satisfies the constraints, given the outputs of `predict`.
struct LeafSolution {
  Vector x;
  double value = 0.0;          ///< get_sign() * objective
  bool attains_bound = false;  ///< `value` equals the LP's bound, up to the cost of the margins.
};

/// Maximises get_sign() * objective. It keeps references to its arguments.
class LeafProgram {
 public:
  LeafProgram(const AffineTree& tree, const LinearProblem& problem);

  /// A proven upper bound over the points of the leaf's closure in `box` that satisfy `domain`, or
  /// nullopt if none is feasible.
  std::optional<double> compute_bound(std::size_t leaf, std::span<const Slab> domain,
                                      const Box& box);
  /// After compute_bound: the leaf's bounding box.
  const Box& get_leaf_box() const { return cell_.box(); }
  /// After compute_bound: the LP's optimum.
  VectorView get_lp_point() const { return lp_.point(); }
  /// After compute_bound: the round-off that the bound includes.
  double bound_objective_round_off() const { return bound_round_off(problem_.objective); }
  /// After compute_bound: the best point found in the leaf itself. The LP's vertex is not valid,
  /// because it lies on splits, where `predict` may use the neighbouring leaf.
  std::optional<LeafSolution> find_feasible_point();

 private:
  // The LP row of a split or a domain slab.
  struct Face {
    double lo;
    double hi;
    double span;  // The width of the row's range over the leaf's box.
  };
  struct ConstraintRow {
    double offset;     // The constraint's constant term in this leaf.
    double tolerance;  // The round-off in evaluating it, plus the LP's tolerance.
  };
  struct Candidate {
    LeafSolution solution;
    bool is_exact;  // Every inequality holds without tolerance.
  };

  void add_face(VectorView normal, double lo, double hi);
  double bound_round_off(const AffineExpression& expression) const;
  void set_margins(double face_margin, double tightening);
  bool is_in_domain(VectorView x) const;
  std::optional<Candidate> verify_point(Vector x) const;
  std::optional<Candidate> verify_centre();

  const AffineTree& tree_;
  const LinearProblem& problem_;
  TreePaths paths_;
  // The leaf alone. Routing is exact, whereas the domain, which may have no interior, is satisfied
  // to a tolerance.
  Polytope cell_;

  std::size_t leaf_ = 0;
  SlabList domain_;  // Without the slabs that contain the leaf's box.
  AffineForm objective_;
  LinearProgram lp_;  // Its rows are the faces, then the constraints.
  std::vector<Face> faces_;
  std::vector<ConstraintRow> constraint_rows_;
  AffineForm row_;
};

}  // namespace difftree::detail
