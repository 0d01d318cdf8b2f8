#pragma once

// Upper bounds on a FactorGraph by dual decomposition (max-product linear programming).

#include "optimization/ensemble/factor_graph.hpp"

namespace difftree::detail {

/// constant + prices . (the features and auxiliary variables) + weights . (the sides) is at least
/// the objective at every feasible point of a node.
struct Lagrangian {
  double constant = 0.0;
  Vector prices;
  Vector weights;  ///< Not negative.
};

/// Sets the messages of a graph that has none yet, so that they bound each tree by its best leaf.
void initialize_messages(FactorGraph& graph);

/// Tightens the messages of one graph at a time. It owns the workspace of one thread.
class MessagePasser {
 public:
  explicit MessagePasser(const EnsembleStructure& structure) : structure_(structure) {}

  /// Both arguments must outlive the calls below. `box` starts with the features and the auxiliary
  /// variables.
  void load_graph(FactorGraph& graph, const Box& box);

  /// The bound on the Lagrangian; -inf if an axis has no bin left. It sets `get_potentials`.
  double compute_bound(const Lagrangian& lagrangian);
  /// Each bin's share of the last bound, less the best share on its axis.
  VectorView get_potentials() const { return potentials_; }
  /// (sides, bins): each side is at most its constant, plus these values, plus its slopes.
  const Matrix& get_beliefs() const { return beliefs_; }
  /// Sets `bin_values` to each bin's share of the Lagrangian without the factors, and returns the
  /// terms that depend on no axis.
  double compute_bin_values(const Lagrangian& lagrangian, Vector& bin_values);
  /// An upper bound on one side alone.
  double bound_side(std::size_t side);

  /// Updates every message once, and eliminates the leaves and bins where the Lagrangian cannot
  /// exceed `threshold`. A side without weight is tightened on its own, and loses those where it
  /// cannot exceed its entry of `min_side_values`.
  void update_messages(const Lagrangian& lagrangian, double threshold, VectorView min_side_values);

 private:
  double fill_potentials(const Lagrangian& lagrangian, const Matrix& side_values,
                         std::size_t skipped_side);
  double normalize_potentials();
  bool update_factor(const FactorGraph::Factor& factor, double& slack);
  double gather_scope(const FactorGraph::Factor& factor, std::size_t scope_index, double* incoming,
                      double* shares);
  void compute_max_marginals(const FactorGraph::Factor& factor, std::size_t scope_index,
                             const double* shares);
  void compute_beliefs(std::size_t side);
  Lagrangian make_side_lagrangian(std::size_t side) const;

  const EnsembleStructure& structure_;
  FactorGraph* graph_ = nullptr;
  const Box* box_ = nullptr;
  Matrix beliefs_;
  Vector potentials_;
  Vector side_ranges_;    // The sum over a side's factors of the range of their leaves.
  Vector max_leaf_sums_;  // The sum over a side's factors of their best leaves.
  Vector incoming_;       // For each segment of a factor: the rest of the graph's best value.
  Vector shares_;         // (scopes, leaves): the best incoming value within the leaf.
  Vector leaf_scores_;    // The best value of the graph within each leaf.
  Vector table_;          // A sparse table: row r holds maxima over 2^r segments.
};

}  // namespace difftree::detail
