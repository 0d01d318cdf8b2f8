#include "difftree/harden.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/distribution.hpp"
#include "geometry/discontinuities.hpp"
#include "models/conversions.hpp"
#include "models/search_space.hpp"
#include "training/constrained/fit_constraints.hpp"
#include "training/data/metrics.hpp"
#include "training/data/settings.hpp"
#include "training/hardening/assemble.hpp"
#include "training/hardening/constrained_function.hpp"
#include "training/hardening/fit_crisp_function.hpp"
#include "training/hardening/options.hpp"
#include "training/screening/outliers.hpp"
#include "training/soft_tree/gate_annealing.hpp"
#include "training/soft_tree/options.hpp"
#include "training/uncertainty/uncertainty.hpp"

namespace difftree::detail::hardening {
namespace {

// The search squares standardised values in single precision.
constexpr double kMaxStandardizedValue = 1e9;
// The default of boundary_jumps, so that the two agree.
constexpr double kMinFacetRadius = 1e-7;

void check_columns(const Model& model, const Dataset& data) {
  check_dataset(data);
  require(data.X.cols() == model.input_count(), "X has {} columns, but the model has {} inputs",
          data.X.cols(), model.input_count());
  require(data.y.cols() == model.output_count(), "y has {} columns, but the model has {} outputs",
          data.y.cols(), model.output_count());
  require(!model.inputs.has_user_names || data.input_names.empty() ||
              data.input_names == model.inputs.names,
          "X has the columns {}, but the model's inputs are {}", quote_list(data.input_names),
          quote_list(model.inputs.names));
  require(!std::ranges::is_permutation(data.output_names, model.outputs.names) ||
              data.output_names == model.outputs.names,
          "y has the columns {}, but the model's outputs are {}", quote_list(data.output_names),
          quote_list(model.outputs.names));
  require(data.dydx.empty() || read_options<SoftTreeOptions>(model).leaf_type == LeafType::affine,
          "dydx needs a tree fitted with leaf_type='affine'");
}

ScaledRows standardize_all_rows(const Dataset& data, const Model& model, std::uint64_t seed) {
  ScaledRows rows = standardize_rows(data, model, split_rows(data, 0.0, seed).training);
  for (const auto& [name, values] :
       {std::pair{"X", &rows.X}, {"y", &rows.y}, {"dydx", &rows.dydx}}) {
    require(max_abs(values->values()) <= kMaxStandardizedValue,
            "{} has a value over {} times the spread that the model was fitted on", name,
            kMaxStandardizedValue);
  }
  return rows;
}

Box standardize_box(const Box& box, const Model& model) {
  const Scaling& inputs = model.inputs.scaling;
  Box scaled;
  for (const std::size_t j : find_varying_inputs(model)) {
    scaled.lo.push_back((box.lo[j] - inputs.mean[j]) / inputs.scale[j]);
    scaled.hi.push_back((box.hi[j] - inputs.mean[j]) / inputs.scale[j]);
  }
  return scaled;
}

// The splits of the soft tree after the annealing epochs, on the varying inputs and with their
// levels as ids.
AffineTree compute_initial_splits(const Model& model, const Dataset& data, const RowSplit& split,
                                  const HardeningTask& task) {
  AffineTree tree = to_affine_tree(
      steepen_gates(model, data, split.training, task.training, task.options.n_hard_epochs,
                    task.options.gamma_hard, *task.training.random_state, task.monitor),
      make_unit_scaling(model.input_count()), make_unit_scaling(model.output_count()));
  const std::vector<std::size_t> varying = find_varying_inputs(model);
  for (Matrix* weights : {&tree.normals, &tree.slopes}) {
    *weights = MatrixView(MatrixView(*weights).transposed().copy_rows(varying)).transposed().copy();
  }
  for (std::int64_t& id : tree.split_ids)
    id = std::bit_width(static_cast<std::uint64_t>(id) + 1) - 1;
  return tree;
}

// Sets the report's jumps within `box` and its bands, and counts the cells of a tied tree.
void report_geometry(Model& model, const Box& box, HardeningReport& report, Monitor& monitor) {
  const AffineTree& tree = *model.get_tree();
  FacetMaxima jumps = compute_facet_maxima(
      tree, box, compute_length_scales(model.inputs.scaling, box), kMinFacetRadius, monitor);
  report.max_boundary_jump = std::move(jumps.value_jump);
  report.max_gradient_jump = std::move(jumps.gradient_jump);
  if (model.get_soft_trees().front().tied) {
    const Vector lengths = compute_length_scales(model.inputs.scaling, *model.inputs.box);
    model.report.findings.nonempty_leaf_count =
        std::ssize(enumerate_leaf_cells(tree, {*model.inputs.box, {}}, lengths, monitor));
  }
  if (report.smoothness == 0) return;
  const HingeForm& form = *model.report.hinge_form;
  for (const std::int64_t k : form.outputs) {
    report.max_gradient_jump[static_cast<std::size_t>(k)] = 0.0;
  }
  report.band_halfwidth = form.eps;
  for (std::size_t level = 0; level < form.eps.rows(); ++level) {
    const double length = norm(form.W.row(level));
    for (double& width : report.band_halfwidth.row(level)) width /= length > 0 ? length : 1.0;
  }
}

Model build_hardened_model(const Model& model, const Dataset& data, const RowSplit& split,
                           const HardeningTask& task, HardeningResult fits) {
  task.monitor.report_progress("measuring the hardened tree", 0.0);
  normalize_splits(fits.training_fit, task.training_rows);
  normalize_splits(fits.final_fit, task.all_rows);
  const LeafNoise noise = fit_leaf_noise(fits.training_fit, task.training_rows);
  const double alpha = estimate_variance_scale(fits.training_fit, noise, task.training_rows,
                                               standardize_rows(data, model, split.validation));
  const double gamma = task.options.gamma_hard;
  const Model training_model = assemble_model(model, fits.training_fit, noise, alpha, gamma);
  Model result = assemble_model(model, fits.final_fit,
                                fit_leaf_noise(fits.final_fit, task.all_rows), alpha, gamma);
  result.report.held_out = measure_held_out(training_model, data, split);

  const auto& scored_rows = split.validation.empty() ? split.training : split.validation;
  const Matrix X = data.X.copy_rows(scored_rows), y = data.y.copy_rows(scored_rows);
  HardeningReport report;
  report.before = soft_hard_gap(model, X, y, task.monitor.threads());
  report.after = soft_hard_gap(training_model, X, y, task.monitor.threads());
  report.validation_rows = std::ssize(split.validation);
  report.continuous = task.continuous_outputs;
  report.smoothness = task.options.smoothness;
  const Box box = resolve_box(model, task.options.bounds);
  report_geometry(result, box, report, task.monitor);
  result.report.hardening = std::move(report);

  if (!task.continuous_outputs.empty() && fits.final_fit.continuity_penalty == 0) {
    Continuity& continuity = std::get<HardenedTree>(result.function).crisp.continuity;
    continuity.by_construction.assign(model.output_count(), false);
    for (const std::int64_t k : task.continuous_outputs) continuity.by_construction[k] = true;
    if (!task.training.tied_splits) continuity.box = box;
  }
  estimate_uncertainty(result, data, {}, task.monitor);
  record_options(task.options, result);
  return result;
}

}  // namespace
}  // namespace difftree::detail::hardening

namespace difftree {

using namespace detail;
using namespace detail::hardening;

Model harden(const Model& model, const Dataset& data, const HardenOptions& options,
             const Control& control) {
  if (data.exclude_outliers) {
    return fit_without_outliers(
        data, control, [&](const Dataset& rows) { return harden(model, rows, options, control); });
  }
  if (model.kind != ModelKind::soft_tree) {
    throw WrongModelKind(format_string("only a soft regression tree can be hardened, not a '{}'",
                                       kind_name(model.kind)));
  }
  const SoftTreeOptions training = resolve_training_options(options, model);
  std::vector<std::int64_t> continuous =
      check_hardening_options(options, model, training.tied_splits);
  check_columns(model, data);
  check_options(training);

  const std::uint64_t seed = *training.random_state;
  const RowSplit split = split_rows(data, training.validation_fraction, seed);
  Monitor monitor(control);
  const FitConstraints constraints(model, {}, options.constraints, monitor);
  add_continuous_outputs(constraints.list(), model.get_soft_ensemble().affine_outputs, continuous);
  const HardeningTask task{options,
                           training,
                           model.get_soft_ensemble().affine_outputs,
                           std::move(continuous),
                           standardize_box(resolve_box(model, options.bounds), model),
                           standardize_box(*model.inputs.box, model),
                           standardize_rows(data, model, split.training),
                           standardize_all_rows(data, model, seed),
                           monitor};
  HardeningResult fits = fit_crisp_function(task, compute_initial_splits(model, data, split, task));
  if (options.constraints.empty())
    return build_hardened_model(model, data, split, task, std::move(fits));

  Vector unconstrained_rmse = compute_column_rmse(compute_residuals(fits.final_fit, task.all_rows));
  for (std::size_t k = 0; k < model.output_count(); ++k)
    unconstrained_rmse[k] *= model.outputs.scaling.scale[k];
  const ScaledConstraints scaled = constraints.standardize(constraints.list(), model);
  project_crisp_function(fits.training_fit, task.training_rows, scaled, task);
  project_crisp_function(fits.final_fit, task.all_rows, scaled, task);
  Model result = build_hardened_model(model, data, split, task, std::move(fits));
  constraints.certify(result, data, std::move(unconstrained_rmse), monitor);
  return result;
}

Model fit_hardened_tree(const Dataset& data, const SoftTreeOptions& training,
                        const HardenOptions& options, const Control& control) {
  if (data.exclude_outliers) {
    return fit_without_outliers(data, control, [&](const Dataset& rows) {
      return fit_hardened_tree(rows, training, options, control);
    });
  }
  check_smoothness(options, training.tied_splits);
  const Model initial = start_soft_model(ModelKind::soft_tree, data, {}, training, 1);
  check_hardening_options(options, initial, training.tied_splits);
  Monitor monitor(control);
  // Reports an invalid constraint before the soft tree is trained.
  const FitConstraints constraints(initial, {}, options.constraints, monitor);
  HardenOptions with_training = options;
  with_training.training = training;
  Model model = harden(fit_soft_tree(data, training, control), data, with_training, control);
  model.report.settings["hardening"] = true;
  return model;
}

}  // namespace difftree
