#include "difftree/surrogate.hpp"

#include <algorithm>
#include <utility>

#include "base/checks.hpp"
#include "difftree/limits.hpp"
#include "models/conversions.hpp"
#include "training/constrained/constrained_surrogate.hpp"
#include "training/data/settings.hpp"
#include "training/log_outputs/log_output_fit.hpp"
#include "training/model_selection/model_selector.hpp"
#include "training/network/active_subspace.hpp"
#include "training/tables/table_fit.hpp"
#include "training/uncertainty/uncertainty.hpp"

namespace difftree {
namespace {

using namespace detail;

// More layers gain little, and loosen the bounds that optimisers and MILP solvers rely on.
constexpr std::size_t kMaxLayerCount = 6;
constexpr std::size_t kMaxAdamUnits = 512;
constexpr std::size_t kMinInputsForProjection = 6;
// Of the remaining time; the final fit comes after those that impute missing outputs.
constexpr double kImputationTimeFraction = 0.25;
// Of the remaining time; imposing the constraints takes the rest.
constexpr double kConstrainedSelectionTimeFraction = 0.5;
constexpr double kWeightsPerBinary = 40;
constexpr double kCandidateSearchWork = 2.4e10;

std::vector<std::size_t> distribute_units(std::size_t units, std::size_t layers) {
  std::vector<std::size_t> widths(layers, units / layers);
  for (std::size_t l = 0; l < units % layers; ++l) ++widths[l];
  return widths;
}

SelectionOptions list_candidates(std::size_t budget, std::size_t q, std::size_t m,
                                 double jacobian_weight, std::uint64_t seed) {
  const auto network = [&](std::size_t units, std::size_t max_layer_count) {
    const std::size_t layers = std::min(max_layer_count, (units + 1) / 2);
    NetFitOptions options;
    if (units > 0) options.growth.widths = distribute_units(units, layers);
    options.jacobian_weight = jacobian_weight;
    options.search_work = kCandidateSearchWork;
    options.seed = seed;
    return options;
  };
  // Time is quadratic in the weight count, so a small budget caps it even with many inputs.
  const double max_weight_count =
      std::clamp(kWeightsPerBinary * budget, 1'200.0, kMaxSecondOrderWeights);
  const auto count_second_order_units = [&](std::size_t max_layer_count, std::size_t input_count) {
    std::size_t units = 0;
    while (units < budget && count_second_order_weights(network(units + 1, max_layer_count),
                                                        input_count, m) <= max_weight_count)
      ++units;
    return units;
  };
  SelectionOptions selection{.jacobian_weight = jacobian_weight, .seed = seed};
  std::vector<CandidateSpec>& candidates = selection.candidates;
  if (q > 0) {
    const std::size_t deep = count_second_order_units(kMaxLayerCount, q),
                      shallow = count_second_order_units(1, q);
    if (budget >= 3 && q >= kMinInputsForProjection) {
      const std::size_t rank = std::min(q / 2, kMaxSubspaceRank);
      selection.projected_network =
          network(count_second_order_units(kMaxLayerCount, rank), kMaxLayerCount);
    }
    if (deep >= 3) candidates.push_back({"network", network(deep, kMaxLayerCount)});
    if (shallow >= 1) candidates.push_back({"hinges", network(shallow, 1)});
    if (deep < budget) {
      NetFitOptions wide = network(std::min(budget, kMaxAdamUnits), 3);
      wide.force_adam = true;
      candidates.push_back({"wide network", wide});
    }
    if (budget >= 2) {
      candidates.push_back(
          {"tree", CrispTreeOptions{
                       .max_leaves = budget, .jacobian_weight = jacobian_weight, .seed = seed}});
    }
  }
  candidates.push_back({"affine", network(0, 0)});
  return selection;
}

ValidatedModel fit_best_candidate(const Dataset& data, std::size_t budget, bool allows_tree,
                                  const SurrogateOptions& options, const Deadline& deadline,
                                  Monitor& monitor) {
  Model model = create_model(ModelKind::affine_tree, data);
  const std::uint64_t seed = resolve_seed(options.random_state);
  SelectionOptions selection = list_candidates(budget, find_varying_inputs(model).size(),
                                               model.output_count(), options.jacobian_weight, seed);
  selection.deadline = deadline;
  std::erase_if(selection.candidates, [&](const CandidateSpec& candidate) {
    return !allows_tree && std::holds_alternative<CrispTreeOptions>(candidate.options);
  });
  auto [selected, validation, teacher] = select_model(data, selection, model, monitor);
  if (auto* tree = std::get_if<AffineTree>(&selected)) {
    model.function = CrispTree{unscale(std::move(*tree), model)};
  } else {
    model.function = unscale(std::get<Net>(selected).to_network(), model);
    model.kind = ModelKind::network;
  }
  // A constrained fit changes the function first.
  if (options.constraints.empty()) estimate_uncertainty(model, data, validation, monitor);
  return {std::move(model), std::move(validation), std::move(teacher)};
}

// `data` holds finite numbers, and no categorical input.
Model fit_numeric_table(const Dataset& data, const SurrogateOptions& options,
                        const Deadline& deadline, const Control& control) {
  Monitor monitor(control);
  bool reached_time_limit = false;
  const auto fit_budget = [&](const Dataset& rows, std::size_t budget, bool allows_tree) {
    const Deadline selection_deadline = options.constraints.empty()
                                            ? deadline
                                            : Deadline(kConstrainedSelectionTimeFraction *
                                                       std::max(deadline.remaining_seconds(), 0.0));
    ValidatedModel fit =
        fit_best_candidate(rows, budget, allows_tree, options, selection_deadline, monitor);
    reached_time_limit |= fit.model.report.findings.reached_time_limit;
    return fit;
  };
  const auto fit_unconstrained = [&] {
    std::optional<Model> log_model =
        fit_log_outputs(data, options.binaries, [&](const Dataset& log_data, std::size_t budget) {
          return fit_budget(log_data, budget, false);
        });
    return log_model ? std::move(*log_model) : fit_budget(data, options.binaries, true).model;
  };
  Model model = options.constraints.empty()
                    ? fit_unconstrained()
                    : fit_constrained_surrogate(data, options.constraints, options.binaries,
                                                resolve_seed(options.random_state), deadline,
                                                fit_budget, monitor);
  model.report.findings.reached_time_limit =
      reached_time_limit || (!options.constraints.empty() && deadline.is_exceeded());
  record_options(options, model);
  if (model.get_network() == nullptr) return model;

  model.kind = model.get_network()->hidden.size() <= 1 ? ModelKind::hinge : ModelKind::network;
  if (model.kind == ModelKind::hinge) {
    model.report.settings["n_hinges"] = options.binaries;
  } else {
    std::vector<std::int64_t> hidden;
    for (const ReluNetwork::Layer& layer : model.get_network()->hidden)
      hidden.push_back(layer.units());
    model.report.settings["hidden"] = hidden;
  }
  return model;
}

}  // namespace

Model fit_surrogate(const Dataset& data, const SurrogateOptions& options, const Control& control) {
  require_between("binaries", options.binaries, 0, limits::kHiddenUnits);
  require_non_negative("jacobian_weight", options.jacobian_weight);
  const Deadline deadline(options.time_limit);
  return fit_table(data, control, [&](const Dataset& rows, FitPurpose purpose) {
    if (purpose != FitPurpose::imputation)
      return fit_numeric_table(rows, options, deadline, control);
    SurrogateOptions fit_options = options;
    fit_options.constraints.clear();
    const double seconds = kImputationTimeFraction * std::max(deadline.remaining_seconds(), 0.0);
    return fit_numeric_table(rows, fit_options, Deadline(seconds), control);
  });
}

}  // namespace difftree
