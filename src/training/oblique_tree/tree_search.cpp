#include "training/oblique_tree/tree_search.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/parallel.hpp"
#include "base/vectors.hpp"

namespace difftree::detail::crisp {
namespace {

// The fraction of the budget for growing the new trees of one restart.
constexpr double kGrowthWorkFraction = 0.1;
// The search ends early after this many consecutive restarts, or sweeps, without gain.
constexpr int kMaxStalledRestartCount = 10;
constexpr int kMaxStalledSweepCount = 5;

struct Subtree {
  Node* node;
  ColumnMajorDataset rows;
  TreeSizeLimit limit;
};

class TreeSearch {
 public:
  TreeSearch(const ColumnMajorDataset& dataset, TreeSizeLimit limit, double budget,
             std::uint64_t seed, Monitor& monitor)
      : dataset_(dataset), limit_(limit), budget_(budget), seed_(seed), monitor_(monitor) {}

  Node run(std::vector<Node> starts) {
    Node incumbent = run_restart(std::move(starts), 0.0);
    for (int stalled_count = 0; work_ < options_.restart_work_fraction * budget_ &&
                                stalled_count < kMaxStalledRestartCount;) {
      Node tree = run_restart({}, options_.score_noise);
      stalled_count = tree.risk < 0.998 * incumbent.risk ? 0 : stalled_count + 1;
      if (tree.risk < incumbent.risk) incumbent = std::move(tree);
    }
    for (int stalled_count = 0; work_ < budget_ && stalled_count < kMaxStalledSweepCount;) {
      stalled_count = run_sweep(incumbent) > 0.001 * incumbent.risk ? 0 : stalled_count + 1;
    }
    return incumbent;
  }

 private:
  // Each task has its own random stream and the work is summed in order, so that the result does
  // not depend on the thread count.
  void run_tasks(std::size_t count, const std::function<void(std::size_t, TreeGrower&)>& task) {
    Vector work(count);
    parallel_for(count, monitor_, [&](std::size_t index, std::size_t) {
      TreeGrower grower(dataset_.problem(), monitor_, Random(seed_, next_stream_ + index));
      task(index, grower);
      work[index] = grower.evaluator().work();
    });
    next_stream_ += count;
    work_ = std::accumulate(work.begin(), work.end(), work_);
    monitor_.report_progress("placing splits", std::min(work_ / budget_, 1.0));
  }

  // Grows `trees` and new trees in batches, then sweeps the best until a sweep gains under 1%.
  Node run_restart(std::vector<Node> trees, double score_noise) {
    const double max_work = work_ + kGrowthWorkFraction * budget_;
    double incumbent_error = kInfinity;
    std::size_t first = 0;
    do {
      trees.resize(trees.size() + 2 - trees.size() % 2);
      run_tasks(trees.size() - first, [&](std::size_t index, TreeGrower& grower) {
        grower.evaluator().evaluate_tree(trees[first + index], dataset_, true);
        grower.grow_tree(trees[first + index], dataset_, limit_, score_noise, incumbent_error);
      });
      incumbent_error = std::ranges::min_element(trees, {}, &Node::error)->error;
      score_noise = options_.score_noise;
      first = trees.size();
    } while (work_ < max_work && trees.size() < options_.max_trees_per_restart);
    Node best = std::move(*std::ranges::min_element(trees, {}, &Node::risk));
    for (double gain = kInfinity; work_ < budget_ && gain >= 0.01 * best.risk;) {
      gain = run_sweep(best);
    }
    return best;
  }

  // The largest subtrees that may have at most `max_leaf_count` leaves.
  void collect_subtrees(Node& node, ColumnMajorDataset rows, std::size_t remaining_depth,
                        std::size_t max_leaf_count, std::vector<Subtree>& subtrees) const {
    const std::size_t leaf_count =
        limit_.is_depth_limited() ? std::size_t{1} << remaining_depth : node.leaf_count();
    if (leaf_count <= max_leaf_count || node.is_leaf()) {
      if (leaf_count > 1)
        subtrees.push_back({&node, std::move(rows), {leaf_count, remaining_depth}});
      return;
    }
    for (std::size_t side = 0; side < 2; ++side) {
      collect_subtrees(node.children[side], rows.select_side(node.plane, side), remaining_depth - 1,
                       max_leaf_count, subtrees);
    }
  }

  // Regrows subtrees of every size from the largest, then refines or regrows the whole tree.
  // Returns the decrease in risk.
  double run_sweep(Node& root) {
    const double initial_risk = root.risk;
    for (std::size_t size = limit_.leaf_count / 2;
         options_.regrow_subtrees && size >= 2 && work_ < budget_; size /= 2) {
      std::vector<Subtree> subtrees;
      collect_subtrees(root, dataset_.copy(), limit_.depth, size, subtrees);
      run_tasks(subtrees.size(), [&](std::size_t index, TreeGrower& grower) {
        grower.regrow_tree(*subtrees[index].node, subtrees[index].rows, subtrees[index].limit);
      });
    }
    std::vector<Node> copies(2, root);
    run_tasks(2, [&](std::size_t index, TreeGrower& grower) {
      grower.evaluator().evaluate_tree(copies[index], dataset_, true);
      if (index == 0) grower.grow_tree(copies[index], dataset_, limit_, 0.0, kInfinity);
      if (index == 1) grower.regrow_tree(copies[index], dataset_, limit_);
    });
    root = std::move(*std::ranges::min_element(copies, {}, &Node::risk));
    return initial_risk - root.risk;
  }

  const ColumnMajorDataset& dataset_;
  const TreeSearchOptions& options_ = dataset_.problem().search;
  TreeSizeLimit limit_;
  double budget_;
  std::uint64_t seed_;
  Monitor& monitor_;
  double work_ = 0.0;
  std::uint64_t next_stream_ = 1;
};

}  // namespace

Node search_tree(const ColumnMajorDataset& dataset, TreeSizeLimit limit, std::vector<Node> starts,
                 double budget, std::uint64_t seed, Monitor& monitor) {
  return TreeSearch(dataset, limit, budget, seed, monitor).run(std::move(starts));
}

}  // namespace difftree::detail::crisp
