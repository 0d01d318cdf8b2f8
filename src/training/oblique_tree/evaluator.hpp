#pragma once

// A tree's squared error under crisp or soft routing, with every leaf fitted by least squares.

#include <deque>
#include <functional>
#include <memory>

#include "base/monitor.hpp"
#include "training/oblique_tree/leaf_solver.hpp"
#include "training/oblique_tree/node.hpp"

namespace difftree::detail::crisp {

/// One task's workspace. "Gates" are the planes of a tree's splits in depth-first order,
/// (splits, 1 + q), each scaled so that its soft band is where its value lies in [-1, 1].
class Evaluator {
 public:
  Evaluator(const TreeProblem& problem, Monitor& monitor);

  /// Sets every node's model, counts, errors and risk. With `prune`, it also removes the splits
  /// that do not lower the risk, or that leave too few rows on one side.
  void evaluate_tree(Node& root, const ColumnMajorDataset& dataset, bool prune);
  /// The expected squared error under soft routing, and its `gradient` in the gates. Every leaf
  /// must have been evaluated, or have come from Node::split of one that was.
  double compute_soft_error(const Node& root, const ColumnMajorDataset& dataset, const float* gates,
                            double* gradient);
  /// The rows, reordered so that those in one block tend to reach the same few leaves.
  ColumnMajorDataset group_rows_by_leaf(const Node& root, const ColumnMajorDataset& dataset,
                                        const float* gates);
  /// Calls visit(split, mean (q,), covariance (q, q)) in depth-first order, for the inputs of the
  /// rows that each split holds.
  void visit_input_moments(const Node& root, const ColumnMajorDataset& dataset,
                           const std::function<void(const Node&, VectorView, Matrix&)>& visit);

  /// CrispKernels::compute_moments about a node's model, over `count` blocks of kMaxLanes rows from
  /// row `first`.
  void compute_block_moments(const Node& node, const ColumnMajorDataset& dataset, std::size_t first,
                             std::size_t count, double* sums);
  LeafSolver& solver() { return solver_; }

  /// An estimate of the nanoseconds used. It counts operations, so that fits are deterministic.
  double work() const { return work_; }
  /// Also checks for cancellation.
  void add_work(double amount);

 private:
  struct Level {
    FloatBuffer floats;
    RowList blocks;
    NodeRowSet sides[2];
    float* losses[2] = {};
    float* gate_values = nullptr;
  };

  NodeRowSet select_all_rows(const ColumnMajorDataset& dataset);
  Level& route_rows(const ColumnMajorDataset& dataset, const float* gate, const NodeRowSet& row_set,
                    std::size_t depth);
  Level& route_crisply(const ColumnMajorDataset& dataset, const Node& node,
                       const NodeRowSet& row_set, std::size_t depth);
  void compute_moments(const CrispColumns& columns, const NodeRowSet& row_set, const float* center,
                       const float* model, double* sums);
  void fit_as_leaf(Node& node, const ColumnMajorDataset& dataset, const NodeRowSet& row_set);
  void evaluate_subtree(Node& node, const ColumnMajorDataset& dataset, const NodeRowSet& row_set,
                        std::size_t depth, bool prune);
  template <class Task>
  void run_on_sides(const NodeRowSet& row_set, std::size_t depth, const Task& task);
  double compute_soft_subtree_error(const Node& node, const ColumnMajorDataset& dataset,
                                    const NodeRowSet& row_set, std::size_t depth,
                                    const float* gates, double* gradient, float* loss);
  double compute_soft_leaf_error(const Node& leaf, const ColumnMajorDataset& dataset,
                                 const NodeRowSet& row_set, float* loss);

  const TreeProblem& problem_;
  Monitor& monitor_;
  const CrispKernels& kernels_ = kernels<CrispKernels>();
  LeafSolver solver_;
  std::deque<Level> levels_;
  /// For the right subtrees of the top levels, so that both sides can be evaluated in parallel.
  std::unique_ptr<Evaluator> right_evaluators_[2];
  FloatBuffer root_losses_;
  RowList all_blocks_;
  FloatBuffer scratch_;
  Vector sums_;
  std::vector<float> model_;
  std::vector<float> gate_;
  double work_ = 0.0;
  double unchecked_work_ = 0.0;
};

}  // namespace difftree::detail::crisp
