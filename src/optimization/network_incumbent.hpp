#pragma once

// The feasible points of a network search: the first ones, their acceptance, and the final polish.

#include <optional>
#include <vector>

#include "optimization/convex_units.hpp"
#include "optimization/local_search.hpp"
#include "solvers/branch_and_bound.hpp"

namespace difftree::detail {

inline constexpr int kLocalSearchSteps = 60;

struct NetworkSolution {
  Vector x;
  std::size_t subproblem = 0;
};

using NetworkSearchState = SearchState<NetworkSolution>;

/// A problem as subproblems on a network whose inputs are the features, then the auxiliary
/// variables of the nonlinear terms. It refers to the model, and cannot be copied.
struct NetworkProblem {
  NetworkProblem(const NetworkComponents& components, const LinearProblem& problem,
                 Monitor& monitor);
  NetworkProblem(const NetworkProblem&) = delete;
  NetworkProblem& operator=(const NetworkProblem&) = delete;

  const AffineTree* tree;
  TermRelaxation terms;
  std::optional<ReluNetwork> widened_network;  ///< Present if there are auxiliary variables.
  FlatNetwork network;
  std::vector<NetworkSubproblem> subproblems;
  ConvexUnits convex_units;
  bool is_curved;  ///< The network has bands, or a term is not piecewise linear.

  const LinearProblem& get_linear_problem() const { return terms.get_problem(); }
  bool is_continuous_and_linear() const {
    return terms.get_variables().empty() && get_linear_problem().integers.empty();
  }
  /// Whether the search closes the gap to round-off.
  bool is_exact() const { return !is_curved && get_linear_problem().relative_gap == 0; }
  /// The box of the features, with the integer ones fixed at their values in x.
  Box make_fixed_box(VectorView x) const;
  /// False if no point with the integer values of x routes to the subproblem's leaf.
  bool is_leaf_reachable(std::size_t subproblem, VectorView x) const;
  /// Ignores a solution whose leaf is not reachable.
  void update_incumbent(double value, NetworkSolution solution, NetworkSearchState& state) const;
};

/// The absolute gap at which a node is pruned.
struct GapTolerance {
  double plain = 0.0;
  double band_effect = 0.0;  ///< The part of the objective's range that is due to the bands.
  /// The objective's typical variation if a term is not piecewise linear; otherwise absent.
  std::optional<double> curved_variation;
  double relative_gap = 0.0;

  double compute_gap(const NetworkSearchState& state) const;
};

/// Runs a local search from the problem's start points and the best random samples, and derives the
/// gap tolerance from the samples' range.
GapTolerance find_initial_incumbent(const NetworkProblem& problem, LocalSearch& local_search,
                                    const Deadline& deadline, NetworkSearchState& state);

/// Refines the incumbent, moves it inside its constraints and its leaf, and removes its auxiliary
/// variables. Returns an upper bound on its objective.
double polish_incumbent(const NetworkProblem& problem, const GapTolerance& tolerance,
                        LocalSearch& local_search, NetworkSolution& incumbent);

}  // namespace difftree::detail
