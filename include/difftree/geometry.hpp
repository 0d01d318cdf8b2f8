#pragma once

// The leaves of a regression tree as polytopes, in the user's units. A soft tree that was not
// hardened is evaluated under crisp routing. Lengths (radius, tol, delta) are in standardised input
// units, and ignore inputs that the box fixes. Leaves and splits are identified by their ids, as in
// `apply`.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "difftree/control.hpp"
#include "difftree/model.hpp"

namespace difftree {

struct Turn {
  std::int64_t node = 0;
  bool left = true;
};

struct LeafPolytope {
  std::int64_t leaf = 0;
  std::vector<Turn> path;  ///< From the root.
  /// The closed set G x <= h: one row per entry of `path`, then x <= hi, then -x <= -lo.
  Matrix G;
  Vector h;
  Matrix coef;          ///< (m, p)
  Vector intercept;     ///< (m,)
  Matrix cov;           ///< (m, m): the calibrated noise, or zeros if the model has none.
  double radius = 0.0;  ///< Of the largest ball inside, capped at 1.
  std::optional<std::int64_t> n_samples;  ///< The rows of LeafOptions::X that route here.
};

struct LeafOptions {
  Bounds bounds;
  bool prune_empty = true;       ///< Drop the leaves whose radius is at most `tol`.
  MatrixView X;                  ///< Optional, (n, p): rows to count in each leaf.
  bool prune_unreached = false;  ///< Drop the leaves that no row of X reaches.
  double tol = 1e-7;
};

struct LeafPolytopes {
  std::vector<LeafPolytope> leaves;  ///< By ascending id.
  /// Set if the model is not hardened, or if a leaf pruned by `tol` contains data or an output's
  /// extreme value.
  std::vector<std::string> warnings;
};

/// Throws InvalidInput for a C1 model, which is not affine inside its bands.
LeafPolytopes leaf_polytopes(const Model& model, const LeafOptions& options = {},
                             const Control& control = {});

/// A facet that two leaves share, and the largest difference between their models on it.
struct BoundaryJump {
  std::int64_t node = 0;  ///< The split whose hyperplane contains the facet.
  std::int64_t left = 0;  ///< The leaf on its <= side.
  std::int64_t right = 0;
  Vector point;        ///< (p,): the centre of the largest ball in the facet.
  Vector max_jump;     ///< (m,): the largest absolute difference.
  Matrix worst_point;  ///< (m, p): where each is reached.
};

struct JumpOptions {
  Bounds bounds;
  double tol = 1e-7;  ///< Facets of at most this radius are left out.
};

/// Sorted by the largest output's jump, descending. Empty for a network, which is continuous.
std::vector<BoundaryJump> boundary_jumps(const Model& model, const JumpOptions& options = {},
                                         const Control& control = {});

struct RepairOptions {
  Bounds bounds;
  double delta = 1e-6;  ///< Choose it above the solver's feasibility tolerance.
};

struct Repair {
  Vector x;  ///< (p,)
  /// (m,): the leaf's model at the new point minus that at the old one. At a vertex it can exceed
  /// delta times the slope.
  Vector output_change;
};

/// The point nearest to x, in the standardised max-norm, that lies `delta` inside every face of the
/// leaf and of the box. It routes to that leaf. If x is in the data domain, so is the result,
/// provided that the leaf has such a point. Throws InvalidInput if the leaf has no point `delta`
/// inside its faces.
Repair repair_solution(const Model& model, VectorView x, std::int64_t leaf,
                       const RepairOptions& options = {});

}  // namespace difftree
