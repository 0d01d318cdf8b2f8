#include "training/oblique_tree/tree_distillation.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "training/distillation/rbf_regressor.hpp"
#include "training/distillation/synthetic_samples.hpp"
#include "training/oblique_tree/leaf_fitting.hpp"

namespace difftree::detail::crisp {
namespace {

// Of the values alone, per unit of weight. It also evaluates `root`.
double compute_training_error(TreeFitContext& context, Node& root) {
  context.evaluate_tree(root);
  const ScaledRows& rows = context.rows();
  const Matrix residuals = compute_tree_residuals(context.fit_leaves(root), rows);
  double error = 0.0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    error += rows.get_weight(i) * dot(residuals.row(i), residuals.row(i));
  }
  return error / rows.size();
}

// For each leaf and output, its slopes minus the root's, times the leaf's weight.
Matrix compute_slope_deviations(const Node& root, const TreeProblem& problem) {
  Matrix deviations(0, problem.slopes);
  Vector deviation(problem.slopes);
  visit_splits(root, [&](const Node& split) {
    for (const Node& child : split.children) {
      for (std::size_t k = 0; child.is_leaf() && k < problem.outputs; ++k) {
        for (std::size_t j = 0, e = k * problem.term_count() + 1; j < deviation.size(); ++j, ++e) {
          deviation[j] = child.weight * (child.model[e] - root.model[e]);
        }
        deviations.append_row(deviation);
      }
    }
  });
  return deviations;
}

}  // namespace

std::size_t count_distillation_samples(const TreeFitContext& real, std::size_t leaf_count) {
  const TreeDistillationOptions& options = real.options().distillation;
  const std::size_t n = real.rows().size();
  if (!options.enabled || leaf_count <= 1 || n < options.min_row_count) return 0;
  const std::size_t sample_count =
      std::min({compute_sample_count(leaf_count, real.problem().inputs, 60, 20'000),
                options.max_sample_count, 2'000 + 30 * n});
  return 2 * n > sample_count ? 0 : sample_count;
}

std::optional<DistilledRows> distill_rows(TreeFitContext& real, Node pilot,
                                          std::size_t leaf_count) {
  const TreeDistillationOptions& options = real.options().distillation;
  const ScaledRows& rows = real.rows();
  const std::size_t n = rows.size(), sample_count = count_distillation_samples(real, leaf_count);
  if (sample_count == 0) return std::nullopt;
  double pilot_error = compute_training_error(real, pilot);
  if (pilot_error < 100 * kErrorFloor) return std::nullopt;
  const RbfRegressor teacher =
      fit_rbf_regressor(rows, real.problem().jacobian_weight,
                        compute_slope_deviations(pilot, real.problem()), real.monitor());
  const auto is_teacher_better = [&] {
    return teacher.error <
           pilot_error * std::pow(pilot.risk / pilot.error, options.optimism_exponent);
  };
  if (is_teacher_better() && teacher.error > options.recheck_error_ratio * pilot_error) {
    real.polish_splits(pilot, true);
    pilot_error = compute_training_error(real, pilot);
  }
  if (!is_teacher_better()) return std::nullopt;
  Random random(real.options().seed, n);
  ScaledRows samples = build_distillation_dataset(rows, teacher, {.sample_count = sample_count},
                                                  random, real.monitor());
  // A small discrete design has too few distinct points to add.
  if (2 * samples.size() < 5 * n) return std::nullopt;
  return DistilledRows{std::move(samples), teacher.error};
}

}  // namespace difftree::detail::crisp
