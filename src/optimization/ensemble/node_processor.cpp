#include "optimization/ensemble/node_processor.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/random.hpp"
#include "models/affine_tree.hpp"
#include "optimization/ensemble/cell_problem.hpp"
#include "problem/integer_variables.hpp"

namespace difftree::detail {
namespace {

// Relative to the objective's range and magnitude. It covers the round-off in the messages.
constexpr double kEnsembleGapTolerance = 1e-10;
constexpr int kMaxSweepCount = 30;
// After two sweeps, a node branches once a sweep closes less than this fraction of its gap.
constexpr double kMinSweepProgress = 0.2;
// The graph is rebuilt once this fraction of its leaves is eliminated.
constexpr double kMaxEliminatedFraction = 0.25;
constexpr int kRandomStartCount = 2;
// With an incumbent, one node in this many runs the coordinate search.
constexpr std::size_t kCoordinateSearchInterval = 3;
// An operand is split if its term's error is this fraction of the gap, down to a relative width
// below which only the search of a cell refines it.
constexpr double kMinTermErrorFraction = 0.25;
constexpr double kMinRelativeOperandWidth = 1e-4;

}  // namespace

double EnsembleContext::compute_pruning_threshold(const EnsembleState& state) const {
  if (state.incumbent.x.empty()) return min_objective;
  const double magnitude = std::abs(state.best_value);
  return std::max(state.incumbent.cell_bound, state.best_value + problem.relative_gap * magnitude) +
         kEnsembleGapTolerance *
             (magnitude + (problem.nonlinear_terms.empty() ? objective_scale : 0));
}

EnsembleNodeProcessor::EnsembleNodeProcessor(const EnsembleContext& context)
    : context_(context),
      restrictor_(context.structure),
      passer_(context.structure),
      program_(context.structure, context.constraints.get_objective(), context.objective_scale),
      coordinate_search_(context.structure) {}

// Shrinks the box to the remaining bins and to the bounds of the sides, then propagates that.
bool EnsembleNodeProcessor::tighten_box(EnsembleNode& node, double threshold) {
  Box& box = node.box;
  const EnsembleStructure& structure = context_.structure;
  for (std::size_t a = 0; a < graph_.axis_bins.size(); ++a) {
    const GridAxis& axis = structure.grid.axes[a];
    const auto [first, last] = graph_.axis_bins[a];
    if (axis.is_categorical()) {
      std::fill_n(&box.hi[axis.feature], axis.level_count, 0.0);
      for (std::size_t bin = first; bin < last; ++bin) {
        box.hi[axis.feature + axis.get_level(graph_.bins[bin].first)] = 1;
      }
      continue;
    }
    const auto [lo, hi] =
        get_bin_interval(axis, {graph_.bins[first].first, graph_.bins[last - 1].last}, box);
    box.lo[axis.feature] = lo;
    box.hi[axis.feature] = hi;
  }
  for (std::size_t side = 0; side < structure.sides.size(); ++side) {
    const auto [output, sign] = structure.sides[side];
    const std::size_t j = box.lo.size() - context_.problem.output_count + output;
    const double bound =
        passer_.bound_side(side) + 1e-12 * get_range(context_.root_box, j).magnitude();
    box.hi[j] = sign > 0 ? std::min(box.hi[j], bound) : box.hi[j];
    box.lo[j] = sign < 0 ? std::max(box.lo[j], -bound) : box.lo[j];
    if (box.lo[j] > box.hi[j]) return false;
  }
  // The bins must stay within the box, so the features' new bounds wait for the node's children.
  Box tightened = box;
  if (!context_.constraints.propagate_bounds(node.part, threshold, tightened)) return false;
  const auto p = static_cast<std::ptrdiff_t>(context_.problem.input_count());
  std::copy(tightened.lo.begin() + p, tightened.lo.end(), box.lo.begin() + p);
  std::copy(tightened.hi.begin() + p, tightened.hi.end(), box.hi.begin() + p);
  return true;
}

// Alternates between the messages and the multipliers while that closes enough of the gap. False
// if the node is pruned.
bool EnsembleNodeProcessor::tighten_bound(EnsembleNode& node, double threshold) {
  const AffineExpression& objective = context_.constraints.get_objective();
  Vector min_side_values;
  for (const auto [output, sign] : context_.structure.sides) {
    const std::size_t j = node.box.lo.size() - context_.problem.output_count + output;
    min_side_values.push_back((sign > 0 ? node.box.lo[j] : -node.box.hi[j]) -
                              kEnsembleGapTolerance * get_range(context_.root_box, j).magnitude() -
                              1e-300);
  }
  if (rows_.empty()) {
    node.lagrangian = make_lagrangian(context_.structure, objective, {}, {}, node.box);
  }
  double bound = passer_.compute_bound(node.lagrangian);
  for (int sweep = 0; sweep < kMaxSweepCount && bound > threshold; ++sweep) {
    const double old_bound = bound;
    passer_.update_messages(node.lagrangian, threshold, min_side_values);
    bound = passer_.compute_bound(node.lagrangian);
    if (bound > threshold && !rows_.empty()) {
      Lagrangian lagrangian =
          program_.optimize_multipliers(rows_, graph_, passer_, node.box, node.lagrangian);
      is_priced_ = true;
      if (passer_.compute_bound(lagrangian) < bound) node.lagrangian = std::move(lagrangian);
      bound = passer_.compute_bound(node.lagrangian);
    }
    if (sweep > 0 && old_bound - bound < kMinSweepProgress * (bound - threshold)) break;
    if (context_.deadline.is_exceeded()) break;
    if (bound > threshold && std::ranges::count(graph_.leaf_values, kEliminated) >
                                 kMaxEliminatedFraction * graph_.leaf_values.size()) {
      std::swap(graph_, previous_graph_);
      if (!load_node(node, previous_graph_, threshold)) return false;
      bound = passer_.compute_bound(node.lagrangian);
    }
  }
  node.bound = std::min(node.bound, bound);
  return node.bound > threshold;
}

Box EnsembleNodeProcessor::make_cell(const Box& box, const std::vector<std::size_t>& bins) const {
  Box cell = context_.root_box;
  for (std::size_t a = 0; a < bins.size(); ++a) {
    const GridAxis& axis = context_.structure.grid.axes[a];
    const auto [lo, hi] = get_bin_interval(axis, graph_.bins[bins[a]], box);
    if (!axis.is_categorical()) {
      cell.lo[axis.feature] = lo;
      cell.hi[axis.feature] = hi;
    }
    for (std::size_t level = 0; level < axis.level_count; ++level) {
      cell.lo[axis.feature + level] = cell.hi[axis.feature + level] =
          level == axis.get_level(graph_.bins[bins[a]].first) ? 1 : 0;
    }
  }
  return cell;
}

void EnsembleNodeProcessor::solve_cell(Box cell, std::size_t part, EnsembleState& state) {
  const LinearProblem& problem = context_.problem;
  AffineTree leaf =
      linearize_ensemble(context_.structure.ensemble, find_cell_center(problem, cell));
  Box tightened = cell;
  for (std::size_t k = 0; k < problem.output_count; ++k) {
    AffineExpression output{{}, leaf.intercepts(0, k)};
    for (std::size_t j = 0; j < problem.input_count(); ++j) {
      if (leaf.slopes(k, j) != 0) output.add_term(j, leaf.slopes(k, j));
    }
    const ValueRange range = bound_affine_expression(output, cell);
    tightened.lo[cell.lo.size() - problem.output_count + k] = range.lo;
    tightened.hi[cell.lo.size() - problem.output_count + k] = range.hi;
  }
  const double threshold = context_.compute_pruning_threshold(state);
  if (!context_.constraints.propagate_bounds(part, threshold, tightened)) return;
  Optimum optimum =
      optimize_cell(std::move(leaf), problem, part, cell, context_.deadline, context_.monitor);
  const double bound = problem.get_sign() * optimum.bound;
  if (optimum.status != OptimizeStatus::infeasible) state.record_pruned_bound(bound);
  if (optimum.x.empty()) return;
  const double value = problem.get_sign() * optimum.objective;
  const bool is_solved = optimum.status == OptimizeStatus::optimal;
  state.update_incumbent(value,
                         {std::move(optimum.x), part, std::move(cell), is_solved ? bound : value});
}

// Solves the cell at a local maximum of the Lagrangian, unless that rules the cell out.
void EnsembleNodeProcessor::search_for_incumbent(const EnsembleNode& node,
                                                 std::vector<std::size_t> bins,
                                                 EnsembleState& state) {
  double value = passer_.compute_bin_values(node.lagrangian, bin_values_);
  value += coordinate_search_.improve_bins(graph_, node.lagrangian.weights, bin_values_, bins);
  if (value > context_.compute_pruning_threshold(state)) {
    solve_cell(make_cell(node.box, bins), node.part, state);
  }
}

// Splits the range of an operand, if the relaxation of its term accounts for much of `gap`.
std::optional<BoxPair> EnsembleNodeProcessor::split_nonlinear_term(const EnsembleNode& node,
                                                                   double gap) const {
  const TermRelaxation& relaxation = context_.constraints.get_relaxation();
  if (relaxation.get_variables().empty() || !is_priced_) return std::nullopt;
  // What the objective and the rows pay for a term, which is what its cuts pay in return.
  Vector weights(node.box.lo.size());
  const auto add_weights = [&](double factor, const AffineExpression& expression) {
    for (std::size_t i = 0; i < expression.term_count(); ++i) {
      weights[expression.terms.variables[i]] +=
          factor * std::abs(expression.terms.coefficients[i]) / 2;
    }
  };
  add_weights(1.0, context_.constraints.get_objective());
  for (std::size_t r = 0; r < rows_.size(); ++r)
    add_weights(program_.get_multipliers()[r], rows_[r]);
  const std::optional<TermSplit> split = relaxation.select_split(
      node.box, context_.root_box, program_.compute_primal_point(), weights);
  if (!split || split->score.first < kMinTermErrorFraction * gap ||
      get_range(node.box, split->variable).width() <
          kMinRelativeOperandWidth * get_range(context_.root_box, split->variable).width()) {
    return std::nullopt;
  }
  auto [other, preferred] =
      split_variable_range(context_.problem, node.box, split->variable, split->value);
  return BoxPair{std::move(preferred), std::move(other)};
}

// Builds the node's graph from `parent` and tightens its box. False if the node is pruned.
bool EnsembleNodeProcessor::load_node(EnsembleNode& node, const FactorGraph& parent,
                                      double threshold) {
  if (node.bound <= threshold ||
      !context_.constraints.propagate_bounds(node.part, threshold, node.box) ||
      !restrictor_.restrict_graph(parent, node.box, graph_)) {
    return false;
  }
  passer_.load_graph(graph_, node.box);
  if (!tighten_box(node, threshold)) return false;
  rows_ = context_.constraints.list_active_rows(node.part, node.box);
  is_priced_ = false;
  return true;
}

// Returns the boxes of the node's children, or nullopt if it needs none.
std::optional<BoxPair> EnsembleNodeProcessor::process_node(EnsembleNode& node,
                                                           EnsembleState& state) {
  double threshold = context_.compute_pruning_threshold(state);
  if (!load_node(node, *node.parent_graph, threshold) || !tighten_bound(node, threshold)) {
    return std::nullopt;
  }

  const VectorView potentials = passer_.get_potentials();
  std::optional<BoxPair> children = split_bins(context_.structure, graph_, node.lagrangian,
                                               potentials, node.bound - threshold, node.box);
  const std::vector<std::size_t> bins = find_best_bins(graph_, potentials);
  if (children && !graph_.factors.empty()) {
    if (state.incumbent.x.empty() || state.node_count % kCoordinateSearchInterval == 0) {
      search_for_incumbent(node, bins, state);
    }
  } else {
    solve_cell(make_cell(node.box, bins), node.part, state);
  }
  threshold = context_.compute_pruning_threshold(state);
  if (!children || node.bound <= threshold) return std::nullopt;
  if (state.incumbent.x.empty()) return children;
  std::optional<BoxPair> halves = split_nonlinear_term(node, node.bound - threshold);
  return halves ? halves : children;
}

void EnsembleNodeProcessor::dive_from_node(EnsembleNode node, EnsembleState& state,
                                           std::vector<EnsembleNode>& open_nodes) {
  while (std::optional<BoxPair> children = process_node(node, state)) {
    ++state.node_count;
    node.parent_graph = std::make_shared<const FactorGraph>(graph_);
    node.box = std::move(children->other);
    open_nodes.push_back(node);
    node.box = std::move(children->preferred);
    context_.monitor.check_cancellation();
    if (context_.deadline.is_exceeded()) {
      open_nodes.push_back(std::move(node));
      return;
    }
  }
}

void EnsembleNodeProcessor::search_from_random_cells(EnsembleNode root, EnsembleState& state) {
  if (!load_node(root, *root.parent_graph, context_.compute_pruning_threshold(state))) return;
  Random random(0);
  for (int start = 0; start < kRandomStartCount && !context_.deadline.is_exceeded(); ++start) {
    std::vector<std::size_t> bins;
    for (const IndexRange range : graph_.axis_bins) {
      bins.push_back(range.first + random.draw_index(range.size()));
    }
    search_for_incumbent(root, std::move(bins), state);
  }
}

void EnsembleNodeProcessor::try_start_point(const EnsembleNode& root, VectorView x,
                                            EnsembleState& state) {
  Box cell = context_.root_box;
  for (const GridAxis& axis : context_.structure.grid.axes) {
    const std::size_t j = axis.feature;
    if (axis.is_categorical()) continue;
    const std::size_t bin =
        std::ranges::lower_bound(axis.hi.begin(), axis.hi.end() - 1, x[j]) - axis.hi.begin();
    cell.lo[j] = axis.lo[bin];
    cell.hi[j] = axis.hi[bin];
  }
  Vector rounded = to_vector(x);
  round_integer_point(context_.problem, cell, rounded);
  fix_integer_variables(context_.problem, rounded, cell);
  solve_cell(std::move(cell), root.part, state);
}

}  // namespace difftree::detail
