#pragma once

// The options of every fitter, listed once for FitReport::settings and for the Python bindings.
// The names are those of the Python estimators' parameters.

#include <array>
#include <string>
#include <string_view>

#include "base/fields.hpp"
#include "base/text.hpp"

namespace difftree {

struct CartOptions;
struct ForestOptions;
struct HardenOptions;
struct HingeOptions;
struct NetworkOptions;
struct SmootherOptions;
struct SoftTreeOptions;
struct SurrogateOptions;
enum class LeafType;
enum class NetworkSolver;
enum class Penalty;

namespace detail {

/// The names of an enumeration's values, in the order of their declaration.
template <class Enum>
constexpr auto get_enum_names() {
  using Name = std::string_view;
  if constexpr (Is<Enum, LeafType>) return std::to_array<Name>({"constant", "affine"});
  if constexpr (Is<Enum, NetworkSolver>) return std::to_array<Name>({"lm", "adam", "gd"});
  if constexpr (Is<Enum, Penalty>) return std::to_array<Name>({"h1", "h2", "tv"});
}

template <class Enum>
std::string_view get_enum_name(Enum value) {
  return get_enum_names<Enum>().at(static_cast<std::size_t>(value));
}

/// Throws InvalidInput, naming `option` and its valid values, unless `name` is one of them.
template <class Enum>
Enum parse_enum(std::string_view option, std::string_view name) {
  const auto names = get_enum_names<Enum>();
  std::string choices;
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (names[index] == name) return static_cast<Enum>(index);
    choices += index == 0 ? "" : index + 1 < names.size() ? ", " : " or ";
    choices += quote_string(names[index]);
  }
  throw_invalid_input("{} must be {}, not {}", option, choices, quote_string(name));
}

template <class Options>
  requires Is<Options, SoftTreeOptions> || Is<Options, ForestOptions>
void visit_fields(Options& options, auto&& field) {
  field("depth", options.depth);
  field("learning_rate", options.learning_rate);
  field("batch_size", options.batch_size);
  field("n_epochs", options.n_epochs);
  field("min_steps_per_epoch", options.min_steps_per_epoch);
  field("min_improvement", options.min_improvement);
  field("gamma_init", options.gamma_init);
  field("gamma_max", options.gamma_max);
  field("delta_gamma", options.delta_gamma);
  field("validation_fraction", options.validation_fraction);
  field("n_calibration_steps", options.n_calibration_steps);
  field("calibration_lr", options.calibration_lr);
  field("tied_splits", options.tied_splits);
  field("standardize", options.standardize);
  field("random_state", options.random_state);
  field("sigma_init", options.sigma_init);
  field("warmup_fraction", options.warmup_fraction);
  field("leaf_type", options.leaf_type);
  field("constant_outputs", options.constant_outputs);
  field("jacobian_weight", options.jacobian_weight);
  if constexpr (Is<Options, ForestOptions>) {
    field("n_estimators", options.n_estimators);
    field("min_rows_per_leaf", options.min_rows_per_leaf);
  }
}

/// All but `bounds` and `training`, which are arguments of one call.
void visit_fields(Is<HardenOptions> auto& options, auto&& field) {
  field("gamma_hard", options.gamma_hard);
  field("n_hard_epochs", options.n_hard_epochs);
  field("hard_ridge", options.hard_ridge);
  field("continuous", options.continuous);
  field("continuity_weight", options.continuity_weight);
  field("refine_splits", options.refine_splits);
  field("smoothness", options.smoothness);
  field("band_bounds", options.band_bounds);
  field("hinge_ridge", options.hinge_ridge);
  field("constraints", options.constraints);
}

void visit_fields(Is<CartOptions> auto& options, auto&& field) {
  field("depth", options.depth);
  field("min_samples_leaf", options.min_samples_leaf);
}

/// All but `bounds`, which fit_smoother records as the resolved (lo, hi).
void visit_fields(Is<SmootherOptions> auto& options, auto&& field) {
  field("penalty", options.penalty);
  field("weight", options.weight);
  field("n_knots", options.n_knots);
  field("constraints", options.constraints);
}

void visit_fields(Is<HingeOptions> auto& options, auto&& field) {
  field("n_hinges", options.n_hinges);
  field("smoothness", options.smoothness);
  field("band_bounds", options.band_bounds);
  field("jacobian_weight", options.jacobian_weight);
  field("validation_fraction", options.validation_fraction);
  field("random_state", options.random_state);
  field("constraints", options.constraints);
}

void visit_fields(Is<NetworkOptions> auto& options, auto&& field) {
  field("hidden", options.hidden);
  field("skip", options.skip);
  field("solver", options.solver);
  field("n_steps", options.n_steps);
  field("learning_rate", options.learning_rate);
  field("jacobian_weight", options.jacobian_weight);
  field("validation_fraction", options.validation_fraction);
  field("random_state", options.random_state);
  field("constraints", options.constraints);
}

void visit_fields(Is<SurrogateOptions> auto& options, auto&& field) {
  field("binaries", options.binaries);
  field("jacobian_weight", options.jacobian_weight);
  field("random_state", options.random_state);
  field("constraints", options.constraints);
  field("time_limit", options.time_limit);
}

}  // namespace detail
}  // namespace difftree
