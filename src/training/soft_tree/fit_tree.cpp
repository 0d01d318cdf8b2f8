#include "training/soft_tree/fit_tree.hpp"

#include <algorithm>
#include <cmath>

#include "training/data/metrics.hpp"
#include "training/data/standardization.hpp"
#include "training/screening/outliers.hpp"
#include "training/soft_tree/initialization.hpp"
#include "training/soft_tree/options.hpp"

namespace difftree {
namespace detail {
namespace {

Model fit_single_tree(ModelKind kind, const Dataset& data, const std::vector<std::string>& classes,
                      const SoftTreeOptions& options, const Control& control) {
  Monitor monitor(control);
  Model model = start_soft_model(kind, data, classes, options, 1);
  const std::uint64_t seed = resolve_seed(options.random_state);
  model.report.findings.seed = seed;
  RowSplit split = split_rows(data, options.validation_fraction, seed);
  move_rare_classes_to_training(data, model, split);
  Random random(seed);
  const ValidationGroup group =
      fit_tree(data, model, options, {}, split, random, monitor,
               [&](double progress) { monitor.report_progress("training", progress); });
  model = group.model;
  calibrate_mixture(model, {&group, 1}, data, options, monitor);
  if (!model.is_classifier()) model.report.held_out = measure_held_out(model, data, split);
  return model;
}

}  // namespace

void move_rare_classes_to_training(const Dataset& data, const Model& model, RowSplit& split) {
  if (!model.is_classifier()) return;
  constexpr std::size_t kMinRowCount = 2;
  std::vector<std::size_t> counts(model.outputs.classes.size()), validation;
  const auto get_class_count = [&](std::size_t row) -> std::size_t& {
    return counts[static_cast<std::size_t>(data.y(row, 0))];
  };
  for (const std::size_t row : split.training) ++get_class_count(row);
  for (const std::size_t row : split.validation) {
    (get_class_count(row)++ < kMinRowCount ? split.training : validation).push_back(row);
  }
  split.validation = std::move(validation);
}

ValidationGroup fit_tree(const Dataset& data, const Model& model, const SoftTreeOptions& options,
                         const TrainingOptions& training, const RowSplit& split, Random& random,
                         Monitor& monitor, const ProgressHook& progress) {
  const PackedRows rows(data, model, split.training, uses_jacobian_loss(data, model, options),
                        options.batch_size);
  FlatTree tree = initialize_tree(make_soft_layout(model, options.depth, options.tied_splits), rows,
                                  options.sigma_init, random);
  const auto gamma = [&options](std::int64_t epoch) {
    return std::min(options.gamma_init + epoch * options.delta_gamma, options.gamma_max);
  };
  const std::int64_t warmup_epochs = std::llround(options.n_epochs * options.warmup_fraction);
  train(tree, rows, model, options, {options.n_epochs, warmup_epochs, gamma, training}, random,
        progress);
  ValidationGroup group{model, split.validation};
  group.model.get_soft_ensemble().trees = {unflatten(tree, model, 0.0)};
  calibrate_tree(group, data, options, monitor);
  return group;
}

}  // namespace detail

Model fit_soft_tree(const Dataset& data, const SoftTreeOptions& options, const Control& control) {
  if (data.exclude_outliers) {
    return detail::fit_without_outliers(
        data, control, [&](const Dataset& rows) { return fit_soft_tree(rows, options, control); });
  }
  return detail::fit_single_tree(ModelKind::soft_tree, data, {}, options, control);
}

Model fit_classifier(const Dataset& data, const std::vector<std::string>& classes,
                     const SoftTreeOptions& options, const Control& control) {
  return detail::fit_single_tree(ModelKind::classifier, data, classes, options, control);
}

}  // namespace difftree
