#pragma once

// Bounds and splits the nodes of an ensemble's branch and bound.

#include <memory>

#include "optimization/ensemble/branching.hpp"
#include "optimization/ensemble/coordinate_search.hpp"
#include "optimization/ensemble/multipliers.hpp"
#include "optimization/ensemble/node_constraints.hpp"
#include "solvers/branch_and_bound.hpp"

namespace difftree::detail {

struct EnsembleNode {
  double bound = kInfinity;
  std::size_t part = 0;  ///< The convex part of the domain.
  Box box;               ///< Of the variables of NodeConstraints.
  Lagrangian lagrangian;
  std::shared_ptr<const FactorGraph> parent_graph;

  std::size_t estimate_memory_bytes() const {
    return sizeof(EnsembleNode) + 3 * sizeof(double) * box.lo.size() +
           parent_graph->estimate_memory_bytes();
  }
};

struct EnsembleIncumbent {
  Vector x;
  std::size_t part = 0;
  Box cell;  ///< It contains x, and the outputs are affine in it.
  /// The cell's bound, which exceeds the value at x by the tolerance of the cell's own search.
  double cell_bound = -kInfinity;
};

using EnsembleState = SearchState<EnsembleIncumbent>;

/// What the threads of one search share.
struct EnsembleContext {
  const LinearProblem& problem;
  const NodeConstraints& constraints;
  const EnsembleStructure& structure;
  const Box& root_box;
  const Deadline& deadline;
  Monitor& monitor;
  double objective_scale = 1.0;  ///< The width of the objective's range over `root_box`, if not 0.
  double min_objective = 0.0;    ///< A node whose bound is at most this is infeasible.

  double compute_pruning_threshold(const EnsembleState& state) const;
};

/// The workspace of one thread.
class EnsembleNodeProcessor {
 public:
  explicit EnsembleNodeProcessor(const EnsembleContext& context);

  /// Follows the preferred children of `node` until one is pruned, and appends the others.
  void dive_from_node(EnsembleNode node, EnsembleState& state,
                      std::vector<EnsembleNode>& open_nodes);
  /// Looks for an incumbent by coordinate search, which ignores the constraints.
  void search_from_random_cells(EnsembleNode root, EnsembleState& state);
  /// Solves the cell of a point's features, so that the incumbent is at least as good.
  void try_start_point(const EnsembleNode& root, VectorView x, EnsembleState& state);

 private:
  bool load_node(EnsembleNode& node, const FactorGraph& parent, double threshold);
  std::optional<BoxPair> process_node(EnsembleNode& node, EnsembleState& state);
  bool tighten_bound(EnsembleNode& node, double threshold);
  bool tighten_box(EnsembleNode& node, double threshold);
  Box make_cell(const Box& box, const std::vector<std::size_t>& bins) const;
  void search_for_incumbent(const EnsembleNode& node, std::vector<std::size_t> bins,
                            EnsembleState& state);
  void solve_cell(Box cell, std::size_t part, EnsembleState& state);
  std::optional<BoxPair> split_nonlinear_term(const EnsembleNode& node, double gap) const;

  const EnsembleContext& context_;
  GraphRestrictor restrictor_;
  MessagePasser passer_;
  MultiplierProgram program_;
  CoordinateSearch coordinate_search_;
  FactorGraph graph_;
  FactorGraph previous_graph_;
  Vector bin_values_;
  std::vector<AffineExpression> rows_;
  bool is_priced_ = false;  // Whether `program_` holds the multipliers of `rows_`.
};

}  // namespace difftree::detail
