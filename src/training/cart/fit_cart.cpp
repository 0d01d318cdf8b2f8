#include "difftree/fit_cart.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/checks.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "difftree/limits.hpp"
#include "models/affine_tree.hpp"
#include "training/cart/tree_builder.hpp"
#include "training/data/cross_validation.hpp"
#include "training/data/metrics.hpp"
#include "training/data/settings.hpp"
#include "training/data/standardization.hpp"
#include "training/screening/outliers.hpp"

namespace difftree {
namespace {

using namespace detail;

constexpr std::size_t kFoldCount = 5;
// Cross-validation stops after the fold that reaches kMinErrorCount errors and subsamples to about
// kMaxErrorCount, which suffices for intervals.
constexpr std::size_t kMinErrorCount = 120;
constexpr std::size_t kMaxErrorCount = 20'000;
constexpr std::size_t kMinParallelCellCount = 16'384;

std::vector<SortedColumn> sort_columns(const CartProblem& problem, const Box& box,
                                       const std::vector<std::uint8_t>& folds, Monitor& monitor) {
  std::vector<std::uint32_t> rows;
  rows.reserve(folds.size());
  for (std::uint32_t row = 0; row < folds.size(); ++row) {
    if (folds[row] != kNoFold) rows.push_back(row);
  }
  if (problem.inputs.empty()) {
    // A column of equal ranks lists the root's rows and never splits.
    SortedColumn tied;
    for (const std::uint32_t row : rows) tied.push_back({row, 0});
    return {tied};
  }
  std::vector<SortedColumn> columns(problem.inputs.size());
  Monitor serial({.threads = 1});
  const bool parallel = rows.size() * columns.size() > kMinParallelCellCount;
  parallel_for(columns.size(), parallel ? monitor : serial, [&](std::size_t c, std::size_t) {
    monitor.report_progress("sorting", static_cast<double>(c) / columns.size());
    const std::size_t j = problem.inputs[c];
    columns[c] = sort_column(problem.X.slice_cols(j, 1), rows, box.lo[j], box.hi[j]);
  });
  return columns;
}

std::vector<SortedColumn> exclude_fold(const std::vector<SortedColumn>& columns,
                                       const std::vector<std::uint8_t>& folds, std::size_t fold) {
  std::vector<SortedColumn> kept;
  for (const SortedColumn& column : columns) {
    SortedColumn& remaining = kept.emplace_back(column.size());
    std::size_t count = 0;
    for (const RankedRow entry : column) {
      remaining[count] = entry;
      count += folds[entry.row] != fold ? 1 : 0;
    }
    remaining.resize(count);
  }
  return kept;
}

// Appends the errors at the rows of `fold` of a tree that is grown without them.
void validate_fold(const CartProblem& problem, const std::vector<SortedColumn>& columns,
                   const std::vector<std::uint8_t>& folds, std::size_t fold, Matrix& errors,
                   Monitor& monitor) {
  const std::size_t m = problem.y.cols();
  const std::size_t stride = columns[0].size() / (kFoldCount * kMaxErrorCount) + 1;
  const AffineTree tree =
      grow_cart(problem, exclude_fold(columns, folds, fold), monitor, "validating");
  Vector x(problem.X.cols()), error(m);
  for (std::size_t row = 0, seen = 0; row < folds.size(); ++row) {
    if (folds[row] != fold || seen++ % stride != 0) continue;
    problem.X.copy_row(row, x);
    const std::size_t leaf = route(tree, x);
    for (std::size_t k = 0; k < m; ++k) error[k] = problem.y(row, k) - tree.intercepts(leaf, k);
    errors.append_row(error);
  }
}

// The errors on the folds, or those between factor levels if they are larger.
std::optional<HeldOut> cross_validate(const CartProblem& problem,
                                      const std::vector<SortedColumn>& columns,
                                      const FoldAssignment& assignment, VectorView output_scales,
                                      Monitor& monitor) {
  if (columns[0].size() < 2) return std::nullopt;
  Matrix errors, level_errors;
  // The rows of a few large groups are too correlated to count toward kMinErrorCount.
  const bool has_large_groups =
      assignment.unit == split_unit::kGroups || assignment.unit == split_unit::kTimeBlocks;
  for (std::size_t fold = 0;
       fold < kFoldCount && (has_large_groups || errors.rows() < kMinErrorCount); ++fold) {
    validate_fold(problem, columns, assignment.folds, fold, errors, monitor);
  }
  std::vector<std::size_t> rows;
  for (const RankedRow entry : columns[0]) rows.push_back(entry.row);
  for (const RowSplit& split : split_by_factor_level(problem.X, rows)) {
    std::vector<std::uint8_t> folds(problem.X.rows(), kNoFold);
    for (const std::size_t row : split.validation) folds[row] = 0;
    validate_fold(problem, columns, folds, 0, level_errors, monitor);
  }
  const ValidationErrors larger =
      select_larger_errors({{}, std::move(errors), assignment.unit},
                           {{}, std::move(level_errors), split_unit::kFactorLevels}, output_scales);
  return summarize_held_out(larger.errors, larger.unit);
}

}  // namespace

Model fit_cart(const Dataset& data, const CartOptions& options, const Control& control) {
  if (data.exclude_outliers) {
    return fit_without_outliers(
        data, control, [&](const Dataset& rows) { return fit_cart(rows, options, control); });
  }
  constexpr std::int64_t kMaxRows = std::numeric_limits<std::int32_t>::max();
  const int depth = options.depth.value_or(limits::kCrispDepth);
  require_between("depth", depth, 0, limits::kCrispDepth);
  require_between("min_samples_leaf", options.min_samples_leaf, 1, kMaxRows);
  require(data.X.rows() <= kMaxRows, "X has {} rows; the limit is {}", data.X.rows(), kMaxRows);
  require(data.dydx.empty(), "dydx cannot be used: a CART tree has no slopes");
  Model model = create_model(ModelKind::cart, data);
  Monitor monitor(control);

  CartProblem problem{data.X,
                      data.y.copy(),
                      compute_relative_weights(data),
                      find_varying_inputs(model),
                      static_cast<std::size_t>(depth),
                      static_cast<std::size_t>(options.min_samples_leaf)};
  const FoldAssignment assignment = assign_folds(data, kFoldCount);
  std::vector<SortedColumn> columns =
      sort_columns(problem, *model.inputs.box, assignment.folds, monitor);
  model.report.held_out =
      cross_validate(problem, columns, assignment, model.outputs.scaling.scale, monitor);
  model.function = CrispTree{grow_cart(problem, std::move(columns), monitor, "growing")};
  record_options(options, model);
  return model;
}

}  // namespace difftree
