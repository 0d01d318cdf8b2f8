#pragma once

// Deterministic parallel branch and bound for a maximisation problem, generic in its node.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "base/monitor.hpp"
#include "base/parallel.hpp"
#include "base/vectors.hpp"

namespace difftree::detail {

/// A subset of the feasible set, with an upper bound on the objective over it.
template <class Node>
concept SearchNode = requires(const Node& node) {
  { node.bound } -> std::convertible_to<double>;
  { node.estimate_memory_bytes() } -> std::convertible_to<std::size_t>;
};

/// The state of a search, or of one of its tasks.
template <class Solution>
struct SearchState {
  double best_value = -kInfinity;
  Solution incumbent{};        ///< Attains `best_value`.
  double bound = -kInfinity;   ///< The largest bound of a pruned node.
  std::size_t node_count = 0;  ///< Of processed nodes.

  void update_incumbent(double value, Solution solution) {
    if (!(value > best_value)) return;
    best_value = value;
    incumbent = std::move(solution);
  }
  void record_pruned_bound(double node_bound) { bound = std::max(bound, node_bound); }
};

template <SearchNode Node, class Solution>
struct SearchPolicy {
  /// Tightens the node's bound and updates the incumbent. Then it appends the node's children (the
  /// preferred one last), records the node as pruned, or proves it infeasible or dominated. The
  /// result must not depend on `worker`, which is below the monitor's thread count.
  std::function<void(Node node, SearchState<Solution>& state, std::vector<Node>& children,
                     std::size_t worker)>
      process_node;
  /// Nodes whose bound is at most this are pruned without being processed.
  std::function<double(const SearchState<Solution>& state)> compute_pruning_threshold;
  std::size_t nodes_per_task = 1;  ///< More of them amortise the cost of scheduling a task.
  /// Once the open nodes use this much memory, the search continues depth first.
  std::size_t max_memory_bytes = std::size_t{128} << 20;
  std::string_view stage;  ///< For progress reports.
};

template <class Solution>
struct SearchResult {
  SearchState<Solution> state;  ///< Its bound covers every node, and is at least `best_value`.
  bool timed_out = false;
};

/// The implementation of run_branch_and_bound.
template <SearchNode Node, class Solution>
class BranchAndBound {
 public:
  BranchAndBound(SearchState<Solution> initial_state, const SearchPolicy<Node, Solution>& policy,
                 const Deadline& deadline, Monitor& monitor)
      : state_(std::move(initial_state)), policy_(policy), deadline_(deadline), monitor_(monitor) {}

  SearchResult<Solution> run(std::vector<Node> roots) && {
    threshold_ = policy_.compute_pruning_threshold(state_);
    heap_.reserve(roots.size());
    for (Node& root : roots) enqueue_node(std::move(root));
    const Deadline clock;
    const ParallelTask run_indexed_task = [this](std::size_t index, std::size_t worker) {
      run_task(tasks_[index], worker);
    };
    double initial_gap = kInfinity;
    while (start_round()) {
      if (clock.elapsed_seconds() < kSingleThreadSeconds) {
        for (auto& task : tasks_) run_task(task, 0);
      } else {
        parallel_for(tasks_.size(), monitor_, run_indexed_task);
      }
      finish_round();
      const double gap = heap_.empty() ? 0.0 : heap_.front().bound - state_.best_value;
      if (!std::isfinite(initial_gap)) initial_gap = gap;
      monitor_.report_progress(policy_.stage,
                               std::isfinite(gap) && gap > 0 ? 1 - gap / initial_gap : 0.0);
    }
    double open_bound = heap_.empty() ? -kInfinity : heap_.front().bound;
    for (const Node& node : stack_) open_bound = std::max(open_bound, node.bound);
    state_.record_pruned_bound(std::max(open_bound, state_.best_value));
    return {std::move(state_), open_bound > threshold_};
  }

 private:
  static constexpr std::size_t kMaxTasksPerRound = 128;
  // A search that ends within this time does not recover the cost of starting threads.
  static constexpr double kSingleThreadSeconds = 2e-3;

  struct Task {
    std::vector<Node> open_nodes;
    SearchState<Solution> state;
    bool is_depth_first = false;
  };

  void enqueue_node(Node node) {
    if (node.bound <= threshold_) {
      state_.record_pruned_bound(node.bound);
    } else if (heap_bytes_ > policy_.max_memory_bytes) {
      stack_.push_back(std::move(node));
    } else {
      heap_bytes_ += node.estimate_memory_bytes();
      heap_.push_back(std::move(node));
      std::ranges::push_heap(heap_, {}, &Node::bound);
    }
  }

  // Creates the tasks of one round. False if the search is over.
  bool start_round() {
    tasks_.clear();
    const bool is_timed_out = deadline_.is_exceeded();
    // Early rounds are small, because their incumbents prune the most nodes.
    const std::size_t max_task_count =
        std::min(kMaxTasksPerRound, 1 + state_.node_count / (8 * policy_.nodes_per_task));
    // A depth-first task can add many nodes to the stack, so a round's memory is limited too.
    std::size_t round_bytes = 0;
    while (tasks_.size() < max_task_count && round_bytes <= policy_.max_memory_bytes / 256) {
      const bool is_depth_first = !stack_.empty() && !is_timed_out;
      if (!is_depth_first) {
        if (heap_.empty() || heap_.front().bound <= threshold_) break;
        if (is_timed_out && std::isfinite(heap_.front().bound)) break;
        std::ranges::pop_heap(heap_, {}, &Node::bound);
        heap_bytes_ -= heap_.back().estimate_memory_bytes();
      }
      std::vector<Node>& source = is_depth_first ? stack_ : heap_;
      round_bytes += source.back().estimate_memory_bytes();
      tasks_.push_back({{}, state_, is_depth_first});
      tasks_.back().open_nodes.push_back(std::move(source.back()));
      source.pop_back();
    }
    return !tasks_.empty();
  }

  void run_task(Task& task, std::size_t worker) const {
    std::vector<Node>& open_nodes = task.open_nodes;
    for (std::size_t count = 0; count < policy_.nodes_per_task && !open_nodes.empty();) {
      if (!task.is_depth_first) {
        std::swap(
            *std::ranges::max_element(open_nodes.rbegin(), open_nodes.rend(), {}, &Node::bound),
            open_nodes.back());
      }
      if (deadline_.is_exceeded() && std::isfinite(open_nodes.back().bound)) return;
      Node node = std::move(open_nodes.back());
      open_nodes.pop_back();
      if (node.bound <= policy_.compute_pruning_threshold(task.state)) {
        task.state.record_pruned_bound(node.bound);
        continue;
      }
      policy_.process_node(std::move(node), task.state, open_nodes, worker);
      ++task.state.node_count;
      ++count;
    }
  }

  void finish_round() {
    const std::size_t initial_node_count = state_.node_count;
    for (Task& task : tasks_) {
      state_.update_incumbent(task.state.best_value, std::move(task.state.incumbent));
      state_.record_pruned_bound(task.state.bound);
      state_.node_count += task.state.node_count - initial_node_count;
    }
    threshold_ = policy_.compute_pruning_threshold(state_);
    // In reverse, so that the deepest nodes stay on top of the stack.
    for (auto task = tasks_.rbegin(); task != tasks_.rend(); ++task) {
      for (Node& node : task->open_nodes) enqueue_node(std::move(node));
    }
  }

  SearchState<Solution> state_;
  double threshold_ = -kInfinity;  // The pruning threshold for state_.
  const SearchPolicy<Node, Solution>& policy_;
  const Deadline& deadline_;
  Monitor& monitor_;
  std::vector<Node> heap_;
  std::size_t heap_bytes_ = 0;
  std::vector<Node> stack_;
  std::vector<Task> tasks_;
};

/// Processes the nodes with the largest bounds first, in rounds whose tasks see only the results of
/// earlier rounds. A search that finishes therefore gives the same result on any number of threads.
/// A root with an infinite bound is processed even after the deadline.
template <SearchNode Node, class Solution>
SearchResult<Solution> run_branch_and_bound(std::vector<Node> roots,
                                            SearchState<Solution> initial_state,
                                            const SearchPolicy<Node, Solution>& policy,
                                            const Deadline& deadline, Monitor& monitor) {
  return BranchAndBound<Node, Solution>(std::move(initial_state), policy, deadline, monitor)
      .run(std::move(roots));
}

/// One workspace per worker thread, each constructed on first use.
template <class Workspace>
class WorkspacePool {
 public:
  explicit WorkspacePool(const Monitor& monitor)
      : workspaces_(static_cast<std::size_t>(monitor.threads())) {}

  /// `arguments` are passed to the constructor if this worker has no workspace yet.
  template <class... Arguments>
  Workspace& get_workspace(std::size_t worker, Arguments&... arguments) {
    if (!workspaces_[worker]) workspaces_[worker] = std::make_unique<Workspace>(arguments...);
    return *workspaces_[worker];
  }

 private:
  std::vector<std::unique_ptr<Workspace>> workspaces_;
};

}  // namespace difftree::detail
