#include "training/oblique_tree/evaluator.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/parallel.hpp"
#include "base/vectors.hpp"

namespace difftree::detail::crisp {
namespace {

// A gate this steep is a step in single precision.
constexpr double kCrispSteepness = 1e12;
constexpr double kWorkPerCancellationCheck = 1e6;
// A node with this many rows times columns takes far longer than starting a parallel loop.
constexpr std::size_t kMinParallelValueCount = 40'000;

// A stable counting sort of `rows` by keys[row] < key_count.
RowList sort_by_key(const RowList& rows, const RowList& keys, std::size_t key_count) {
  RowList starts(key_count + 1), sorted(rows.size());
  for (const std::uint32_t row : rows) ++starts[keys[row] + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (const std::uint32_t row : rows) sorted[starts[keys[row]]++] = row;
  return sorted;
}

}  // namespace

Evaluator::Evaluator(const TreeProblem& problem, Monitor& monitor)
    : problem_(problem),
      monitor_(monitor),
      solver_(problem),
      sums_(solver_.size()),
      gate_(1 + problem.inputs) {}

void Evaluator::add_work(double amount) {
  work_ += amount;
  unchecked_work_ += amount;
  if (unchecked_work_ < kWorkPerCancellationCheck) return;
  unchecked_work_ = 0.0;
  monitor_.check_cancellation();
}

NodeRowSet Evaluator::select_all_rows(const ColumnMajorDataset& dataset) {
  const std::size_t lanes = kernels_.lanes;
  while (all_blocks_.size() * lanes < dataset.stride()) {
    all_blocks_.push_back(static_cast<std::uint32_t>(all_blocks_.size() * lanes));
  }
  return {all_blocks_.data(), (dataset.size() + lanes - 1) / lanes, dataset.weights()};
}

Evaluator::Level& Evaluator::route_rows(const ColumnMajorDataset& dataset, const float* gate,
                                        const NodeRowSet& row_set, std::size_t depth) {
  if (depth >= levels_.size()) levels_.resize(depth + 1);
  Level& level = levels_[depth];
  const std::size_t stride = dataset.stride(), blocks = stride / kernels_.lanes;
  if (level.floats.reserve(5 * stride)) {
    // The losses of rows that never reach a side are read, times 0, so they must be finite.
    float* floats = level.floats.data();
    std::fill_n(floats, 5 * stride, 0.0F);
    level.blocks.resize(2 * blocks);
    for (std::size_t side = 0; side < 2; ++side) {
      level.sides[side] = {&level.blocks[side * blocks], 0, floats + side * stride};
      level.losses[side] = floats + (2 + side) * stride;
    }
    level.gate_values = floats + 4 * stride;
  }
  kernels_.route_rows(dataset.columns(), gate, row_set, level.sides[0], level.sides[1],
                      level.gate_values);
  add_work(60 + row_set.count * kernels_.lanes * (0.3 + 0.04 * problem_.inputs));
  return level;
}

Evaluator::Level& Evaluator::route_crisply(const ColumnMajorDataset& dataset, const Node& node,
                                           const NodeRowSet& row_set, std::size_t depth) {
  const double factor = kCrispSteepness / std::max(max_abs(node.plane), 1e-100);
  for (std::size_t j = 0; j < gate_.size(); ++j) {
    gate_[j] = static_cast<float>(factor * node.plane[j]);
  }
  return route_rows(dataset, gate_.data(), row_set, depth);
}

void Evaluator::compute_moments(const CrispColumns& columns, const NodeRowSet& row_set,
                                const float* center, const float* model, double* sums) {
  scratch_.reserve(kernels_.compute_scratch_size(columns));
  kernels_.compute_moments(columns, row_set, center, model, scratch_.data(), sums);
  const double terms = 1.0 + columns.slopes;
  const double products =
      terms * (0.5 * terms + columns.outputs * (columns.jacobian_weight > 0 ? 6 : 3));
  add_work(60 + products * (4 + 0.3 * terms + 0.02 * row_set.count * kernels_.lanes));
}

void Evaluator::compute_block_moments(const Node& node, const ColumnMajorDataset& dataset,
                                      std::size_t first, std::size_t count, double* sums) {
  NodeRowSet row_set = select_all_rows(dataset);
  row_set.blocks += first * kMaxLanes / kernels_.lanes;
  row_set.count = count * kMaxLanes / kernels_.lanes;
  compute_moments(dataset.columns(), row_set, node.center.data(), node.model.data(), sums);
}

void Evaluator::fit_as_leaf(Node& node, const ColumnMajorDataset& dataset,
                            const NodeRowSet& row_set) {
  const std::size_t f = problem_.slopes, m = problem_.outputs;
  node.center.resize(f);
  node.model.resize(m * (1 + f));
  // Single-precision sums are accurate only about a centre and a model close to the solution.
  for (int pass = 0; pass < 2; ++pass) {
    compute_moments(dataset.columns(), row_set, node.center.data(), node.model.data(),
                    sums_.data());
    solver_.add_slope_prior(sums_.data(), node.model.data());
    node.weight = sums_[0];
    node.row_count = compute_effective_row_count(sums_.data());
    node.leaf_error = solver_.solve(sums_.data()) + kErrorFloor * node.weight;
    if (!(node.weight > 0)) return;
    solver_.apply_correction(node.model.data());
    for (std::size_t j = 0; j < f; ++j) {
      const auto shift = static_cast<float>(sums_[(1 + j) * (2 + f)] / node.weight);
      node.center[j] += shift;
      for (std::size_t k = 0; k < m; ++k) {
        node.model[k * (1 + f)] += shift * node.model[k * (1 + f) + 1 + j];
      }
    }
    double previous_error = 0.0;
    for (std::size_t k = 0; k < m; ++k) previous_error += sums_[(2 + f + k) * (2 + f) - 1];
    if (previous_error < 300 * node.leaf_error) return;
  }
}

// Calls task(evaluator, side) for both sides of a split at `depth`. The evaluators do not depend on
// the thread count.
template <class Task>
void Evaluator::run_on_sides(const NodeRowSet& row_set, std::size_t depth, const Task& task) {
  const std::size_t column_count = problem_.inputs + problem_.outputs;
  if (depth >= std::size(right_evaluators_) ||
      row_set.count * kernels_.lanes * column_count < kMinParallelValueCount) {
    task(*this, 0);
    task(*this, 1);
    return;
  }
  std::unique_ptr<Evaluator>& right = right_evaluators_[depth];
  if (!right) right = std::make_unique<Evaluator>(problem_, monitor_);
  parallel_for(2, monitor_,
               [&](std::size_t side, std::size_t) { task(side == 0 ? *this : *right, side); });
  work_ += std::exchange(right->work_, 0.0);
}

void Evaluator::evaluate_subtree(Node& node, const ColumnMajorDataset& dataset,
                                 const NodeRowSet& row_set, std::size_t depth, bool prune) {
  fit_as_leaf(node, dataset, row_set);
  node.error = node.leaf_error;
  node.risk = node.leaf_error * compute_leaf_optimism(problem_, node.row_count);
  if (node.is_leaf()) return;
  const Level& level = route_crisply(dataset, node, row_set, depth);
  run_on_sides(row_set, depth, [&](Evaluator& evaluator, std::size_t side) {
    evaluator.evaluate_subtree(node.children[side], dataset, level.sides[side], depth + 1, prune);
  });
  const Node &left = node.children[0], &right = node.children[1];
  if (prune && !problem_.can_support_leaf(std::min(left.row_count, right.row_count))) {
    Node survivor = std::move(node.children[left.row_count < right.row_count ? 1 : 0]);
    node = std::move(survivor);
    evaluate_subtree(node, dataset, row_set, depth, prune);
    return;
  }
  const double risk = (left.risk + right.risk) * compute_split_optimism(problem_, node.row_count);
  if (prune && !(risk < node.risk)) {
    node.children.clear();
    return;
  }
  node.error = left.error + right.error;
  node.risk = risk;
}

void Evaluator::evaluate_tree(Node& root, const ColumnMajorDataset& dataset, bool prune) {
  evaluate_subtree(root, dataset, select_all_rows(dataset), 0, prune);
}

double Evaluator::compute_soft_leaf_error(const Node& leaf, const ColumnMajorDataset& dataset,
                                          const NodeRowSet& row_set, float* loss) {
  if (row_set.count == 0) return 0.0;
  compute_moments(dataset.columns(), row_set, leaf.center.data(), leaf.model.data(), sums_.data());
  solver_.add_slope_prior(sums_.data(), leaf.model.data());
  const double error = solver_.solve(sums_.data());
  model_ = leaf.model;
  solver_.apply_correction(model_.data());
  const std::size_t f = problem_.slopes;
  for (std::size_t first = 0; first < model_.size(); first += 1 + f) {
    for (std::size_t j = 0; j < f; ++j) model_[first] -= model_[first + 1 + j] * leaf.center[j];
  }
  kernels_.compute_row_losses(dataset.columns(), row_set, model_.data(), loss);
  return error;
}

// The leaves are at their optimum, so their dependence on the gates adds nothing to the gradient.
double Evaluator::compute_soft_subtree_error(const Node& node, const ColumnMajorDataset& dataset,
                                             const NodeRowSet& row_set, std::size_t depth,
                                             const float* gates, double* gradient, float* loss) {
  if (node.is_leaf()) return compute_soft_leaf_error(node, dataset, row_set, loss);
  const Level& level = route_rows(dataset, gates, row_set, depth);
  const std::size_t offsets[] = {gate_.size(), node.children[0].leaf_count() * gate_.size()};
  double errors[2];
  run_on_sides(row_set, depth, [&](Evaluator& evaluator, std::size_t side) {
    errors[side] = evaluator.compute_soft_subtree_error(
        node.children[side], dataset, level.sides[side], depth + 1, gates + offsets[side],
        gradient + offsets[side], level.losses[side]);
  });
  kernels_.backpropagate_split(dataset.columns(), row_set, level.gate_values, level.losses[0],
                               level.losses[1], loss, level.sides[0].blocks, gradient);
  return errors[0] + errors[1];
}

double Evaluator::compute_soft_error(const Node& root, const ColumnMajorDataset& dataset,
                                     const float* gates, double* gradient) {
  root_losses_.reserve(dataset.stride());
  return compute_soft_subtree_error(root, dataset, select_all_rows(dataset), 0, gates, gradient,
                                    root_losses_.data());
}

ColumnMajorDataset Evaluator::group_rows_by_leaf(const Node& root,
                                                 const ColumnMajorDataset& dataset,
                                                 const float* gates) {
  // The first and the last leaf that each row reaches, counting from 1.
  RowList first(dataset.stride()), last(dataset.stride());
  std::uint32_t leaves = 0;
  const auto descend = [&](const auto& self, const Node& node, const NodeRowSet& row_set,
                           std::size_t depth) -> void {
    if (!node.is_leaf()) {
      const Level& level =
          route_rows(dataset, std::exchange(gates, gates + gate_.size()), row_set, depth);
      self(self, node.children[0], level.sides[0], depth + 1);
      self(self, node.children[1], level.sides[1], depth + 1);
      return;
    }
    const std::uint32_t leaf = ++leaves;
    for (const std::size_t block : std::span(row_set.blocks, row_set.count)) {
      for (std::size_t row = block; row < block + kernels_.lanes; ++row) {
        const std::uint32_t reached_leaf =
            leaf * static_cast<std::uint32_t>(row_set.weights[row] > 0);
        first[row] += reached_leaf * static_cast<std::uint32_t>(first[row] == 0);
        last[row] = std::max(last[row], reached_leaf);
      }
    }
    add_work(static_cast<double>(row_set.count * kernels_.lanes));
  };
  descend(descend, root, select_all_rows(dataset), 0);
  RowList rows(dataset.size());
  std::iota(rows.begin(), rows.end(), 0);
  return {dataset, sort_by_key(sort_by_key(rows, last, leaves + 1), first, leaves + 1)};
}

void Evaluator::visit_input_moments(
    const Node& root, const ColumnMajorDataset& dataset,
    const std::function<void(const Node&, VectorView, Matrix&)>& visit) {
  const std::size_t q = problem_.inputs;
  CrispColumns inputs_only = dataset.columns();
  inputs_only.slopes = q;
  inputs_only.outputs = 0;
  Vector sums((1 + q) * (2 + q)), mean(q);
  std::vector<float> center(q);
  Matrix covariance(q, q);
  const auto descend = [&](const auto& self, const Node& node, const NodeRowSet& row_set,
                           std::size_t depth) -> void {
    if (problem_.slopes > 0) center = node.center;
    compute_moments(inputs_only, row_set, center.data(), nullptr, sums.data());
    const double inverse = sums[0] > 0 ? 1 / sums[0] : 0.0;
    for (std::size_t i = 0; i < q; ++i) {
      mean[i] = sums[(1 + i) * (2 + q)] * inverse;
      for (std::size_t j = 0; j <= i; ++j) {
        covariance(i, j) = sums[(1 + i) * (2 + q) + 1 + j] * inverse - mean[i] * mean[j];
      }
    }
    for (std::size_t i = 0; i < q; ++i) mean[i] += center[i];
    visit(node, mean, covariance);
    if (node.is_leaf() || (node.children[0].is_leaf() && node.children[1].is_leaf())) return;
    const Level& level = route_crisply(dataset, node, row_set, depth);
    for (std::size_t side = 0; side < 2; ++side) {
      const Node& child = node.children[side];
      if (!child.is_leaf()) self(self, child, level.sides[side], depth + 1);
    }
  };
  descend(descend, root, select_all_rows(dataset), 0);
}

}  // namespace difftree::detail::crisp
