// Branch and bound over the leaves of a tree. A leaf's initial bound comes from its bounding box,
// so most leaves are pruned without an LP. If the domain has several convex parts, a leaf whose LP
// over the cuts alone is not pruned gets one child per part. Integer variables are branched on
// within each part.

#include "optimization/tree_search.hpp"

#include <memory>
#include <optional>
#include <utility>

#include "base/text.hpp"
#include "optimization/leaf_program.hpp"
#include "problem/integer_variables.hpp"
#include "solvers/branch_and_bound.hpp"

namespace difftree::detail {
namespace {

struct LeafNode {
  double bound = kInfinity;
  std::size_t leaf = 0;
  std::optional<std::size_t> part;  // A convex part of the domain; all of them if absent.
  std::shared_ptr<const Box> box;   // Null until an integer variable is split.

  std::size_t estimate_memory_bytes() const {
    return sizeof(LeafNode) + (box ? sizeof(Box) + 2 * box->lo.size() * sizeof(double) : 0);
  }
};

struct LeafIncumbent {
  Vector x;
  // The leaf's bound if x attains it up to the margins, and otherwise the value at x.
  double pruning_threshold = -kInfinity;
};

class TreeSearch {
 public:
  TreeSearch(const AffineTree& tree, const LinearProblem& problem, Monitor& monitor)
      : tree_(tree),
        problem_(problem),
        monitor_(monitor),
        cuts_(to_slabs(problem.space.cuts)),
        parts_(list_convex_parts(problem.space)),
        programs_(monitor) {}

  Optimum run(const Deadline& deadline) {
    std::vector<LeafNode> roots;
    Polytope cell(problem_.space.box, compute_half_widths(problem_.space.box));
    append_leaf_nodes(tree_.root(), cell, roots);
    const SearchPolicy<LeafNode, LeafIncumbent> policy{
        .process_node =
            [this](const LeafNode& node, State& state, std::vector<LeafNode>& children,
                   std::size_t worker) {
              process_node(node, programs_.get_workspace(worker, tree_, problem_), state, children);
            },
        .compute_pruning_threshold =
            [](const State& state) { return state.incumbent.pruning_threshold; },
        .stage = "searching leaves"};
    auto [state, timed_out] =
        run_branch_and_bound(std::move(roots), {}, policy, deadline, monitor_);
    Optimum optimum{.x = std::move(state.incumbent.x), .bound = problem_.get_sign() * state.bound};
    if (!optimum.x.empty()) optimum.status = OptimizeStatus::optimal;
    if (timed_out) optimum.status = OptimizeStatus::time_limit;
    return optimum;
  }

 private:
  using State = SearchState<LeafIncumbent>;

  void append_leaf_nodes(AffineTree::Link link, Polytope& cell, std::vector<LeafNode>& nodes) {
    if (cell.is_trivially_empty()) return;
    if (AffineTree::is_leaf(link)) {
      if (nodes.size() % 1024 == 0) monitor_.check_cancellation();
      const std::size_t leaf = AffineTree::leaf_of(link);
      substitute_leaf(problem_.objective, problem_.get_sign(), tree_, leaf, objective_);
      const double bound = maximize_over_box(objective_.slope, cell.box()) + objective_.offset;
      require(std::isfinite(bound), "the objective overflows within these bounds");
      nodes.push_back(
          {bound, leaf, parts_.size() == 1 ? std::optional<std::size_t>(0) : std::nullopt});
      return;
    }
    const auto split = static_cast<std::size_t>(link);
    const std::size_t depth = cell.depth();
    for (const bool left : {true, false}) {
      cell.push(tree_.normals.row(split), tree_.thresholds[split], left);
      append_leaf_nodes(left ? tree_.left[split] : tree_.right[split], cell, nodes);
      cell.truncate(depth);
    }
  }

  void process_node(const LeafNode& node, LeafProgram& program, State& state,
                    std::vector<LeafNode>& children) const {
    const Box& box = node.box ? *node.box : problem_.space.box;
    const std::optional<double> bound =
        program.compute_bound(node.leaf, node.part ? parts_[*node.part] : cuts_, box);
    if (!bound) return;
    if (*bound <= state.incumbent.pruning_threshold) return state.record_pruned_bound(*bound);
    if (!node.part) {
      for (std::size_t part = 0; part < parts_.size(); ++part) {
        if (excludes_box(parts_[part], program.get_leaf_box())) continue;
        children.push_back({*bound, node.leaf, part});
      }
      return;
    }
    if (find_unfixed_integer(problem_, box)) {
      return branch_on_integer({*bound, node.leaf, node.part}, box, program, state, children);
    }
    // Without a solution only the leaf's boundary is feasible, and that routes to other leaves.
    std::optional<LeafSolution> solution = program.find_feasible_point();
    if (!solution) return;
    state.record_pruned_bound(*bound);
    state.update_incumbent(solution->value, {std::move(solution->x),
                                             solution->attains_bound ? *bound : solution->value});
  }

  // Rounds the LP's optimum for an incumbent, then splits `box` unless that attains the bound.
  void branch_on_integer(LeafNode node, const Box& box, LeafProgram& program, State& state,
                         std::vector<LeafNode>& children) const {
    const Vector point = to_vector(program.get_lp_point());
    const std::optional<std::size_t> fractional = find_fractional_variable(problem_, box, point);
    Vector rounded = point;
    round_integer_point(problem_, box, rounded);
    Box fixed_box = box;
    fix_integer_variables(problem_, rounded, fixed_box);
    const double tolerance = 4 * program.bound_objective_round_off();
    const std::optional<double> fixed_bound =
        program.compute_bound(node.leaf, parts_[*node.part], fixed_box);
    if (fixed_bound && *fixed_bound > state.incumbent.pruning_threshold) {
      if (std::optional<LeafSolution> solution = program.find_feasible_point()) {
        const double threshold = solution->attains_bound ? *fixed_bound : solution->value;
        state.update_incumbent(solution->value, {std::move(solution->x), threshold});
        state.record_pruned_bound(*fixed_bound);
      }
    }
    if (node.bound <= state.incumbent.pruning_threshold + tolerance) {
      return state.record_pruned_bound(node.bound);
    }
    const std::size_t variable = fractional ? *fractional : *find_unfixed_integer(problem_, box);
    auto [far_box, near_box] = split_variable_range(problem_, box, variable, point[variable]);
    for (Box* child_box : {&far_box, &near_box}) {
      if (!round_integer_bounds(problem_, *child_box)) continue;
      node.box = std::make_shared<const Box>(std::move(*child_box));
      children.push_back(node);
    }
  }

  const AffineTree& tree_;
  const LinearProblem& problem_;
  Monitor& monitor_;
  SlabList cuts_;
  std::vector<SlabList> parts_;
  WorkspacePool<LeafProgram> programs_;
  AffineForm objective_;
};

}  // namespace

Optimum optimize_tree(const AffineTree& tree, const LinearProblem& problem,
                      const Deadline& deadline, Monitor& monitor) {
  if (problem.indicator_groups.empty()) return TreeSearch(tree, problem, monitor).run(deadline);
  LinearProblem constrained = problem;
  add_indicator_constraints(constrained);
  return TreeSearch(tree, constrained, monitor).run(deadline);
}

}  // namespace difftree::detail
