#include "training/hardening/fit_crisp_function.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"
#include "geometry/leaf_cells.hpp"
#include "training/hardening/continuity_constraints.hpp"
#include "training/network/hinge_fitter.hpp"
#include "training/oblique_tree/fit_crisp_tree.hpp"

namespace difftree::detail::hardening {
namespace {

constexpr double kDefaultSmoothHingeRidge = 1e-2;
// Up to this row count the validation rows can change which splits are supported, so the refit to
// all rows searches again instead of polishing.
constexpr std::size_t kMaxSearchedRefitRowCount = 100;
// Plane exchange makes depth^2 fits, each on at most this many rows.
constexpr std::size_t kMaxExchangeRowCount = 1'000;

CrispTreeOptions make_tree_options(const HardeningTask& task, bool tied) {
  const auto depth = static_cast<std::size_t>(task.training.depth);
  return {.max_leaves = std::size_t{1} << depth,
          .max_depth = depth,
          .tied = tied,
          .affine_outputs = task.affine_outputs,
          .jacobian_weight = task.training.jacobian_weight,
          .ridge = task.options.hard_ridge,
          .seed = *task.training.random_state};
}

// The listed outputs of the first `row_count` rows.
ScaledRows select_outputs(const ScaledRows& rows, std::size_t row_count,
                          std::span<const std::int64_t> outputs) {
  const std::size_t q = rows.X.cols();
  ScaledRows subset{
      MatrixView(rows.X).slice_rows(0, row_count).copy(), Matrix(row_count, outputs.size()),
      rows.dydx.empty() ? Matrix() : Matrix(row_count, outputs.size() * q), rows.weights};
  subset.weights.resize(std::min(rows.weights.size(), row_count));
  for (std::size_t i = 0; i < row_count; ++i) {
    for (std::size_t c = 0; c < outputs.size(); ++c) {
      const auto k = static_cast<std::size_t>(outputs[c]);
      subset.y(i, c) = rows.y(i, k);
      if (rows.dydx.empty()) continue;
      std::ranges::copy(rows.dydx.row(i).subspan(k * q, q), &subset.dydx(i, c * q));
    }
  }
  return subset;
}

Matrix get_hinge_planes(const HingeForm& form) {
  Matrix planes(form.b.size(), 1 + form.W.cols());
  for (std::size_t level = 0; level < planes.rows(); ++level) {
    planes(level, 0) = form.b[level];
    std::ranges::copy(form.W.row(level), planes.row(level).begin() + 1);
  }
  return planes;
}

AffineTree make_zero_leaf(const ScaledRows& rows) {
  return {.slopes = Matrix(rows.y.cols(), rows.X.cols()), .intercepts = Matrix(1, rows.y.cols())};
}

HingeForm fit_hinges(const HardeningTask& task, const ScaledRows& rows, const Matrix& planes,
                     SplitUpdate update) {
  HingeFitOptions options;
  options.hinges = planes.rows();
  options.start_W = MatrixView(planes).slice_cols(1, rows.X.cols()).copy();
  options.start_b = to_vector(MatrixView(planes).slice_cols(0, 1).copy().values());
  options.smooth = task.options.smoothness == 1;
  options.polish_only = update == SplitUpdate::polish;
  // Polishing would reset the bands of a C1 model.
  const bool is_fixed = update == SplitUpdate::none || (options.polish_only && options.smooth);
  options.iterations = is_fixed ? 0 : task.options.refine_splits;
  options.ridge = task.options.hinge_ridge.value_or(options.smooth ? kDefaultSmoothHingeRidge
                                                                   : task.options.hard_ridge);
  std::tie(options.band_lo, options.band_hi) = task.options.band_bounds;
  options.jacobian_weight = task.training.jacobian_weight;
  options.seed = *task.training.random_state;
  HingeForm form = fit_hinge_form(select_outputs(rows, rows.size(), task.continuous_outputs),
                                  options, task.monitor);
  form.W = Matrix(options.hinges, rows.X.cols(), to_vector(form.W.values()));
  form.outputs = task.continuous_outputs;
  return form;
}

AffineTree fit_tied_leaves(const HardeningTask& task, const ScaledRows& rows, const Matrix& planes,
                           SplitUpdate update, bool distill = true) {
  CrispTreeOptions options = make_tree_options(task, true);
  options.distillation.enabled = distill;
  const AffineTree initial_tree = build_tied_tree(planes, make_zero_leaf(rows)).tree;
  return fit_crisp_tree(rows, options, task.monitor, &initial_tree, update);
}

// Hinges for the continuous outputs and independent leaves for the others, on fixed planes.
CrispFunction fit_mixed_outputs(const HardeningTask& task, const ScaledRows& rows,
                                const Matrix& planes, bool distill) {
  HingeForm hinges = fit_hinges(task, rows, planes, SplitUpdate::none);
  const Matrix hinge_planes = get_hinge_planes(hinges);
  return build_tied_tree(hinge_planes,
                         fit_tied_leaves(task, rows, hinge_planes, SplitUpdate::none, distill),
                         std::move(hinges));
}

// The hinge fit locates kinks precisely but ignores the other outputs, and the tied tree finds
// their jumps. Starts from the better set of planes, and substitutes planes of the other greedily.
Matrix exchange_planes(const HardeningTask& task, const ScaledRows& rows, Matrix best,
                       Matrix donors) {
  std::vector<std::int64_t> outputs(rows.y.cols());
  std::iota(outputs.begin(), outputs.end(), 0);
  const ScaledRows sample =
      select_outputs(rows, std::min(rows.size(), kMaxExchangeRowCount), outputs);
  const auto evaluate = [&](const Matrix& planes) {
    return compute_loss(fit_mixed_outputs(task, sample, planes, false), sample);
  };
  double best_loss = evaluate(best);
  if (const double loss = evaluate(donors); loss < best_loss) {
    best_loss = loss;
    std::swap(best, donors);
  }
  for (std::size_t donor = 0; donor < donors.rows(); ++donor) {
    const Matrix current = best;
    for (std::size_t level = 0; level < current.rows(); ++level) {
      Matrix candidate = current;
      std::ranges::copy(donors.row(donor), candidate.row(level).begin());
      if (const double loss = evaluate(candidate); loss < best_loss) {
        best_loss = loss;
        best = std::move(candidate);
      }
    }
  }
  return best;
}

CrispFunction fit_tied(const HardeningTask& task, const ScaledRows& rows,
                       const AffineTree& initial_tree, SplitUpdate update) {
  const auto depth = static_cast<std::size_t>(task.training.depth);
  Matrix planes = get_level_planes(initial_tree, depth);
  if (task.continuous_outputs.empty()) {
    const AffineTree tree = fit_tied_leaves(task, rows, planes, update);
    return build_tied_tree(get_level_planes(tree, depth), tree);
  }
  if (task.continuous_outputs.size() == rows.y.cols()) {
    const HingeForm hinges = fit_hinges(task, rows, planes, update);
    return build_tied_tree(get_hinge_planes(hinges), make_zero_leaf(rows), hinges);
  }
  if (task.options.refine_splits > 0) {
    planes = exchange_planes(task, rows, get_hinge_planes(fit_hinges(task, rows, planes, update)),
                             get_level_planes(fit_tied_leaves(task, rows, planes, update), depth));
  }
  return fit_mixed_outputs(task, rows, planes, true);
}

CrispFunction fit_untied(const HardeningTask& task, const ScaledRows& rows,
                         const AffineTree& initial_tree, SplitUpdate update) {
  CrispTreeOptions options = make_tree_options(task, false);
  if (!task.continuous_outputs.empty()) {
    options.max_leaves =
        std::min(options.max_leaves, kMaxContinuityUnknownCount / (1 + rows.X.cols()));
  }
  CrispFunction function{fit_crisp_tree(rows, options, task.monitor, &initial_tree, update)};
  function.continuity_penalty =
      enforce_continuity(function.tree, rows,
                         {task.continuous_outputs, task.continuity_box,
                          task.options.continuity_weight, options.ridge, options.jacobian_weight},
                         task.monitor);
  return function;
}

// Fits the training rows, then refits the result to all rows.
HardeningResult fit_and_refit(const HardeningTask& task, const AffineTree& initial_tree,
                              bool tied) {
  const auto fit = tied ? fit_tied : fit_untied;
  const CrispFunction training_fit =
      fit(task, task.training_rows, initial_tree, SplitUpdate::search);
  const ScaledRows& rows = task.all_rows;
  if (rows.size() == task.training_rows.size()) return {training_fit, training_fit};
  const CrispFunction refit =
      fit(task, rows, training_fit.tree,
          rows.size() <= kMaxSearchedRefitRowCount ? SplitUpdate::search : SplitUpdate::polish);
  // A refit of hinges restarts their bands and ridge, and can end in a worse local minimum.
  const bool is_refit_worse =
      refit.hinges && compute_loss(training_fit, rows) < compute_loss(refit, rows);
  return {training_fit, is_refit_worse ? training_fit : refit};
}

// The same function as an untied tree, without the cells that lie outside both boxes.
CrispFunction untie_splits(const HardeningTask& task, const AffineTree& tree) {
  if (tree.split_count() == 0) return {tree};
  Box box = task.training_box;
  for (std::size_t j = 0; j < box.lo.size(); ++j) {
    box.lo[j] = std::min(box.lo[j], task.continuity_box.lo[j]);
    box.hi[j] = std::max(box.hi[j], task.continuity_box.hi[j]);
  }
  return {collapse_tree(
      tree, enumerate_leaf_cells(tree, {box, {}}, Vector(box.lo.size(), 1.0), task.monitor))};
}

}  // namespace

HardeningResult fit_crisp_function(const HardeningTask& task, const AffineTree& initial_tree) {
  HardeningResult result = fit_and_refit(task, initial_tree, task.training.tied_splits);
  if (task.training.tied_splits || task.continuous_outputs.empty()) return result;
  // A split that ends on another cannot bend a continuous function, so with two or more inputs
  // the best continuous tree is usually a tied one.
  const HardeningResult tied = fit_and_refit(task, initial_tree, true);
  const bool is_tied_better =
      compute_loss(tied.final_fit, task.all_rows) < compute_loss(result.final_fit, task.all_rows);
  if (!is_tied_better) return result;
  return {untie_splits(task, tied.training_fit.tree), untie_splits(task, tied.final_fit.tree)};
}

}  // namespace difftree::detail::hardening
