#include "difftree/fit_network.hpp"

#include <numeric>
#include <string>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "difftree/limits.hpp"
#include "models/conversions.hpp"
#include "training/constrained/model_projection.hpp"
#include "training/data/metrics.hpp"
#include "training/data/settings.hpp"
#include "training/model_selection/model_selector.hpp"
#include "training/screening/outliers.hpp"
#include "training/uncertainty/uncertainty.hpp"

namespace difftree {
namespace {

using namespace detail;

constexpr double kSearchWork = 5e10;
constexpr std::int64_t kMaxSteps = 1'000'000'000;
constexpr std::int64_t kMaxLayers = 1'000;

void check_weight_count(std::string_view name, const std::vector<std::size_t>& widths, bool skip,
                        const Dataset& data) {
  const double weights = count_weights(data.X.cols(), widths, data.y.cols(), skip);
  require(weights <= limits::kParameters, "{} asks for {} weights; the limit is {}", name, weights,
          limits::kParameters);
}

template <class Options>
NetFitOptions make_fit_options(const Options& options) {
  require_non_negative("jacobian_weight", options.jacobian_weight);
  require_fraction("validation_fraction", options.validation_fraction);
  NetFitOptions fit;
  fit.jacobian_weight = options.jacobian_weight;
  fit.search_work = kSearchWork;
  fit.seed = resolve_seed(options.random_state);
  return fit;
}

// Selects between the network and its distilled copy, and stores the result in `model`.
SelectionResult fit_single_candidate(const Dataset& data, std::string name,
                                     const NetFitOptions& fit, double validation_fraction,
                                     Model& model, Monitor& monitor) {
  const SelectionOptions selection{
      {{std::move(name), fit}}, validation_fraction, fit.jacobian_weight, fit.seed};
  SelectionResult result = select_model(data, selection, model, monitor);
  model.function = unscale(std::get<Net>(result.function).to_network(), model);
  model.report.candidates.clear();
  return result;
}

std::vector<std::size_t> validate_widths(const NetworkOptions& options, const Dataset& data) {
  require_between("the length of hidden", static_cast<std::int64_t>(options.hidden.size()), 0,
                  kMaxLayers);
  for (const std::int64_t units : options.hidden) {
    require_between("each entry of hidden", units, 1, limits::kHiddenUnits);
  }
  require_between("the sum of hidden", std::reduce(options.hidden.begin(), options.hidden.end()), 0,
                  limits::kHiddenUnits);
  std::vector<std::size_t> widths(options.hidden.begin(), options.hidden.end());
  check_weight_count("hidden", widths, options.skip, data);
  return widths;
}

ValidationErrors fit_by_gradient_descent(const Dataset& data, const NetworkOptions& options,
                                         const NetFitOptions& fit, Model& model, Monitor& monitor) {
  FirstOrderOptions descent{options.n_steps.value_or(5'000), options.learning_rate.value_or(0.1),
                            options.jacobian_weight};
  const auto train = [&](std::span<const std::size_t> indices) {
    const ScaledRows rows = standardize_rows(data, model, indices);
    Net start(rows.X.cols(), fit.growth.widths, rows.y.cols(), options.skip);
    Random random(fit.seed);
    start.randomize(random);
    Net net = start;
    // The default learning rate diverges from some initial weights. A given one is never changed.
    while (!train_by_gradient_descent(net, rows, descent, monitor)) {
      require(!options.learning_rate && descent.rate > 1e-9,
              "gradient descent diverged with learning_rate {}; lower it", descent.rate);
      descent.rate /= 2;
      net = start;
    }
    model.report.findings.learning_rate = descent.rate;
    model.function = unscale(net.to_network(), model);
  };
  RowSplit split = split_rows(data, options.validation_fraction, fit.seed);
  ValidationErrors validation;
  if (!split.validation.empty()) {
    train(split.training);
    validation = compute_validation_errors(model, data, split);
    model.report.held_out = summarize_held_out(validation.errors, validation.unit);
    split.training.insert(split.training.end(), split.validation.begin(), split.validation.end());
  }
  train(split.training);
  return validation;
}

void finish_network_fit(Model& model, ValidationErrors validation, const SmoothRegressor* teacher,
                        const Dataset& data, const FitConstraints& constraints,
                        const NetFitOptions& fit, Monitor& monitor) {
  if (!constraints.list().empty()) {
    // New units would have no bands.
    const ProjectionOptions options{
        .widths = fit.trainer.learned_bands ? std::vector<std::size_t>() : fit.growth.widths,
        .teacher = teacher,
        .seed = fit.seed};
    constrain_network(model, validation, data, constraints, options, monitor);
  }
  estimate_uncertainty(model, data, validation, monitor);
}

}  // namespace

NetworkSolver network_solver_from_name(std::string_view name) {
  return parse_enum<NetworkSolver>("solver", name);
}

Model fit_hinges(const Dataset& data, const HingeOptions& options, const Control& control) {
  if (data.exclude_outliers) {
    return fit_without_outliers(
        data, control, [&](const Dataset& rows) { return fit_hinges(rows, options, control); });
  }
  require_between("n_hinges", options.n_hinges, 0, limits::kHiddenUnits);
  require_between("smoothness", options.smoothness, 0, 1);
  const Vector& bands = options.band_bounds;
  require(bands.size() == 2 && 1e-6 <= bands[0] && bands[0] <= bands[1] && bands[1] <= 1e6,
          "band_bounds must be (lo, hi) with 1e-6 <= lo <= hi <= 1e6");
  NetFitOptions fit = make_fit_options(options);
  fit.growth.widths = {static_cast<std::size_t>(options.n_hinges)};
  check_weight_count("n_hinges", fit.growth.widths, true, data);
  if (options.smoothness == 1) fit.trainer.learned_bands = BandRange{bands[0], bands[1]};

  Monitor monitor(control);
  Model model = create_model(ModelKind::hinge, data);
  const FitConstraints constraints(model, data.indicator_groups, options.constraints, monitor);
  const SelectionResult result =
      fit_single_candidate(data, "hinges", fit, options.validation_fraction, model, monitor);
  finish_network_fit(model, result.validation, result.teacher.get(), data, constraints, fit,
                     monitor);
  record_options(options, model);
  return model;
}

Model fit_relu_network(const Dataset& data, const NetworkOptions& options, const Control& control) {
  if (data.exclude_outliers) {
    return fit_without_outliers(data, control, [&](const Dataset& rows) {
      return fit_relu_network(rows, options, control);
    });
  }
  if (options.n_steps) require_between("n_steps", *options.n_steps, 1, kMaxSteps);
  if (options.learning_rate) require_positive("learning_rate", *options.learning_rate);
  NetFitOptions fit = make_fit_options(options);
  fit.growth.widths = validate_widths(options, data);
  fit.growth.skip = options.skip;
  fit.force_adam = options.solver == NetworkSolver::adam;
  fit.adam = {options.n_steps.value_or(0), options.learning_rate.value_or(0.01)};

  Monitor monitor(control);
  Model model = create_model(ModelKind::network, data);
  const FitConstraints constraints(model, data.indicator_groups, options.constraints, monitor);
  require(options.skip || options.constraints.empty(),
          "a network with skip=False cannot meet the constraints {}; set skip=True",
          quote_list(options.constraints));
  if (options.solver == NetworkSolver::gradient_descent) {
    finish_network_fit(model, fit_by_gradient_descent(data, options, fit, model, monitor), nullptr,
                       data, constraints, fit, monitor);
  } else {
    const SelectionResult result =
        fit_single_candidate(data, "network", fit, options.validation_fraction, model, monitor);
    finish_network_fit(model, result.validation, result.teacher.get(), data, constraints, fit,
                       monitor);
  }
  record_options(options, model);
  return model;
}

}  // namespace difftree
