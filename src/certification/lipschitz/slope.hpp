#pragma once

// The Lipschitz bounds for each kind of model, and their shared utilities.

#include <functional>
#include <vector>

#include "difftree/certify.hpp"
#include "relaxation/region.hpp"
#include "solvers/branch_and_bound.hpp"

namespace difftree::detail {

/// Bounds on the largest norm of a model's Jacobian.
struct LipschitzBounds {
  double lower = 0.0;
  double upper = 0.0;
  Vector witness;
  bool is_converged = false;  ///< upper - lower is within the search's tolerance.
  bool timed_out = false;
};

/// The incumbent is a point at which the slope is `best_value`.
using LipschitzSearchState = SearchState<Vector>;

/// The matrix norm that `norm` induces, for any finite entries. It is monotone in non-negative
/// entries.
double compute_operator_norm(const Matrix& A, Norm norm);

/// The inputs that the box does not fix.
std::vector<std::size_t> list_free_inputs(const Box& box);
Vector compute_midpoint(const Box& box);

/// Updates the incumbent from `sample_count` random points: uniform in the box at first, then at
/// random radii around the incumbent. `compute_slope` returns -inf where the slope is unproven.
void sample_slopes(const std::function<double(VectorView)>& compute_slope, const Box& box,
                   int sample_count, const Deadline& deadline, LipschitzSearchState& state);

struct LipschitzQuery {
  Box box;
  Norm norm = Norm::two;
  double known_upper = kInfinity;          ///< An upper bound that is already known.
  double known_lower = -kInfinity;         ///< Nodes whose bound is at most this are pruned.
  std::vector<UnitSplit> required_splits;  ///< Restrict the search to a subset of the box.
};

/// For a plain or smoothed network.
LipschitzBounds bound_network_lipschitz(const ReluNetwork& network, const LipschitzQuery& query,
                                        const Deadline& deadline, Monitor& monitor);

/// For a crisp tree, in the certificate's box and norm. Fills the certificate's jumps, and returns
/// the bounds on the slope between them. `hinges` is null unless a network computes some outputs.
LipschitzBounds certify_tree(const Model& model, const AffineTree& tree,
                             const PartialNetwork* hinges, const Deadline& deadline,
                             Monitor& monitor, Certificate& certificate);

/// The same for a tree ensemble, with its link and categorical inputs. After a timeout the jumps
/// are the largest found.
LipschitzBounds certify_ensemble(const Model& model, const Deadline& deadline, Monitor& monitor,
                                 Certificate& certificate);

/// For the mean of a soft tree or forest.
LipschitzBounds bound_soft_tree_lipschitz(const Model& model, const SoftEnsemble& ensemble,
                                          const Box& box, Norm norm, const Deadline& deadline,
                                          Monitor& monitor);

/// The product of the layers' norms, summed over the paths that skip connections make.
double compute_layer_norm_bound(const ReluNetwork& network, Norm norm, Monitor& monitor);

}  // namespace difftree::detail
