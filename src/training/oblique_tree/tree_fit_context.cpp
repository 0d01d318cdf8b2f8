#include "training/oblique_tree/tree_fit_context.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/eigendecomposition.hpp"
#include "training/oblique_tree/leaf_fitting.hpp"
#include "training/oblique_tree/misrouted_rows.hpp"
#include "training/oblique_tree/segments.hpp"
#include "training/oblique_tree/split_snapping.hpp"
#include "training/oblique_tree/tied_search.hpp"
#include "training/oblique_tree/tree_search.hpp"

namespace difftree::detail::crisp {

std::size_t compute_sample_count(std::size_t leaf_count, std::size_t input_count,
                                 std::size_t rows_per_parameter, std::size_t min_row_count) {
  const std::size_t parameter_count = 2 * leaf_count * (1 + std::min<std::size_t>(input_count, 10));
  return std::max(min_row_count, rows_per_parameter * parameter_count);
}

TreeFitContext::TreeFitContext(const ScaledRows& rows, const CrispTreeOptions& options,
                               TreeSizeLimit limit, Monitor& monitor)
    : rows_(rows),
      options_(options),
      limit_(limit),
      monitor_(monitor),
      problem_(rows, options),
      dataset_(problem_, rows,
               std::min(rows.size(),
                        compute_sample_count(limit.leaf_count, rows.X.cols(), 100, 100'000))),
      grouped_(dataset_.copy()),
      grower_(problem_, monitor, Random(options.seed)) {}

std::size_t TreeFitContext::count_search_rows() const {
  return compute_sample_count(limit_.leaf_count, problem_.inputs, 10, 3'600);
}

void TreeFitContext::scale_slope_prior(Node root) {
  problem_.slope_ridge = 0.0;
  if (problem_.slopes < 2) return;
  evaluate_tree(root);
  root.children.clear();
  const auto set_ridge = [&](const Node&, VectorView, Matrix& covariance) {
    if (decompose_symmetric(covariance).values[0] >= options_.search.collinear_eigenvalue) return;
    problem_.slope_ridge = options_.search.slope_prior_weight * root.error;
  };
  grower_.evaluator().visit_input_moments(root, grouped_, set_ridge);
}

Node TreeFitContext::search_splits(const Node& start, double work_fraction) {
  if (limit_.leaf_count <= 1) return {};
  const std::uint64_t seed = options_.seed + ++search_count_;
  scale_slope_prior(start);
  if (options_.tied) return search_tied_splits(start, *this, seed);
  const TreeSearchOptions& search = options_.search;
  const ColumnMajorDataset sample = dataset_.select_first(count_search_rows());
  const double leaf_count = std::min<double>(limit_.leaf_count, sample.size() / 8.0);
  double budget = work_fraction * options_.effort * search.work_per_split *
                  std::sqrt(leaf_count / 2) *
                  std::min(sample.size() / search.full_work_row_count, 1.0);
  std::vector<Node> starts{start};
  if (problem_.inputs == 1 && limit_.leaf_count <= search.max_segment_count) {
    starts.push_back(find_optimal_segments(sample, limit_.leaf_count, monitor_));
    budget *= search.segment_work_fraction;
  }
  return search_tree(sample, limit_, std::move(starts), budget, seed, monitor_);
}

void TreeFitContext::extend_splits(Node& root) {
  if (options_.tied || dataset_.size() <= count_search_rows() ||
      root.leaf_count() >= limit_.leaf_count)
    return;
  grower_.evaluator().evaluate_tree(root, grouped_, true);
  grower_.extend_tree(root, dataset_, grouped_, limit_);
}

void TreeFitContext::polish_splits(Node& root, bool snap) {
  scale_slope_prior(root);
  evaluate_tree(root);
  grower_.anneal_gates(root, grouped_);
  correct_misrouted_rows(root, grouped_, grower_.evaluator());
  if (!snap || grouped_.size() > options_.search.max_snapped_row_count) return;
  if (!options_.tied) {
    snap_splits(root, grouped_, grower_);
    return;
  }
  while (snap_tied_splits(root, grouped_, grower_.evaluator())) {
    correct_misrouted_rows(root, grouped_, grower_.evaluator());
  }
}

AffineTree TreeFitContext::fit_leaves(const Node& root) const {
  return crisp::fit_leaves(root, rows_, problem_, options_.ridge, monitor_);
}

}  // namespace difftree::detail::crisp
