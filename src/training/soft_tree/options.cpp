#include "training/soft_tree/options.hpp"

#include <cmath>

#include "base/checks.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/limits.hpp"
#include "training/data/settings.hpp"
#include "training/data/standardization.hpp"

namespace difftree {

LeafType leaf_type_from_name(std::string_view name) {
  return detail::parse_enum<LeafType>("leaf_type", name);
}

std::string_view leaf_type_name(LeafType type) { return detail::get_enum_name(type); }

namespace detail {
namespace {

void check_labels(const Dataset& data, const std::vector<std::string>& classes) {
  require(!classes.empty() && classes.size() <= limits::kClasses,
          "y has {} classes; it must have between 1 and {}", classes.size(), limits::kClasses);
  if (const auto name = find_repeated_name(classes))
    throw_invalid_input("two classes are named {}", quote_string(*name));
  require(data.y.cols() == 1, "y must be one column of classes, not {}", data.y.cols());
  require(data.dydx.empty(), "dydx does not apply to a classifier");
  for (std::size_t i = 0; i < data.y.rows(); ++i) {
    const double label = data.y(i, 0);
    require(label >= 0 && label < classes.size() && label == std::floor(label),
            "y is {} at row {}, which is not the index of one of the {} classes", label, i,
            classes.size());
  }
}

void select_affine_outputs(const SoftTreeOptions& options, Model& model) {
  std::vector<bool>& affine = model.get_soft_ensemble().affine_outputs;
  affine.assign(model.output_count(), options.leaf_type == LeafType::affine);
  for (const Column& output : options.constant_outputs) {
    affine[resolve_column(model.outputs.names, output, "constant_outputs")] = false;
  }
}

void check_model_size(const Model& model, int depth, std::size_t trees) {
  const double p = model.input_count(), m = model.output_count(),
               classes = model.outputs.classes.size();
  const double per_leaf = p + 1 + (classes > 0 ? classes : m * (1 + p + m));
  const double numbers = std::ldexp(per_leaf * trees, depth);
  require(numbers <= limits::kParameters,
          "depth {} would give this model {:.0f} parameters, above the limit of {}", depth, numbers,
          limits::kParameters);
}

}  // namespace

void require_gamma(std::string_view name, double gamma) {
  require(gamma >= 1e-6 && gamma <= 1e6, "{} must be between 1e-6 and 1e6, not {}", name, gamma);
}

void check_options(const SoftTreeOptions& options) {
  require_between("depth", options.depth, 0, limits::kSoftDepth);
  require_positive("learning_rate", options.learning_rate);
  require_between("batch_size", options.batch_size, 1, kMaxSteps);
  require_between("n_epochs", options.n_epochs, 0, kMaxSteps);
  require_between("min_steps_per_epoch", options.min_steps_per_epoch, 0, kMaxSteps);
  require_fraction("min_improvement", options.min_improvement);
  require_gamma("gamma_init", options.gamma_init);
  require_gamma("gamma_max", options.gamma_max);
  require_non_negative("delta_gamma", options.delta_gamma);
  require_fraction("validation_fraction", options.validation_fraction);
  require_between("n_calibration_steps", options.n_calibration_steps, 0, kMaxSteps);
  if (options.calibration_lr) require_positive("calibration_lr", *options.calibration_lr);
  require_positive("sigma_init", options.sigma_init);
  require(options.warmup_fraction >= 0 && options.warmup_fraction <= 1,
          "warmup_fraction must be between 0 and 1, not {}", options.warmup_fraction);
  require(options.jacobian_weight >= 0 && options.jacobian_weight <= 1e9,
          "jacobian_weight must be between 0 and 1e9, not {}", options.jacobian_weight);
}

double get_calibration_rate(const SoftTreeOptions& options, bool classifier) {
  return options.calibration_lr.value_or(classifier ? 0.05 : 0.02);
}

Model start_soft_model(ModelKind kind, const Dataset& data, const std::vector<std::string>& classes,
                       const SoftTreeOptions& options, std::size_t trees) {
  check_options(options);
  const bool classifier = kind == ModelKind::classifier || kind == ModelKind::forest_classifier;
  Model model = create_model(kind, data);
  if (classifier) {
    check_labels(data, classes);
    model.outputs.classes = classes;
  } else {
    require(data.dydx.empty() || options.leaf_type == LeafType::affine,
            "dydx needs leaf_type='affine': constant leaves have no slope to match");
    select_affine_outputs(options, model);
  }
  check_model_size(model, options.depth, trees);
  record_options(options, model);
  model.report.settings["calibration_lr"] = get_calibration_rate(options, classifier);
  model.report.standardize = options.standardize;
  return model;
}

}  // namespace detail
}  // namespace difftree
