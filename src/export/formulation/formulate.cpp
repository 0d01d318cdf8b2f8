#include "export/formulation/formulate.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "export/formulation/domain_form.hpp"
#include "export/formulation/ensemble_form.hpp"
#include "export/formulation/epigraph_form.hpp"
#include "export/formulation/forms.hpp"
#include "export/formulation/model_components.hpp"
#include "geometry/leaf_selection.hpp"
#include "models/piecewise_linear.hpp"

namespace difftree {
namespace {

using detail::require;
using detail::require_complete_network;

std::int64_t require_segment_count(std::optional<std::int64_t> segments) {
  require(segments.value_or(0) >= 1,
          "K must be a positive integer for a C1 model: it is the number of linear segments per "
          "band (--segments on the command line)");
  return segments.value_or(0);
}

void add_tree_model(const Model& model, const detail::SearchSpace& space,
                    const FormulationOptions& options, Form form,
                    detail::FormulationBuilder& builder, detail::Monitor& monitor) {
  if (model.kind == ModelKind::tree_ensemble) {
    require(form == Form::tree, "a tree ensemble has no disjunctive form: use to_pyomo");
    detail::add_tree_ensemble(model, space, options.margin, builder, monitor);
    return;
  }
  AffineTree tree = detail::get_crisp_tree(model, "an export");
  // Leaves are pruned by their size in the box: within an equality of the domain, all are thin.
  const detail::SearchSpace box{space.box, {}, {}};
  LeafOptions pruning = options.leaves;
  detail::LeafSelection leaves = detail::select_leaves(model, tree, box, pruning, monitor);
  for (std::string& warning : leaves.warnings) builder.add_warning(std::move(warning));
  if (pruning.prune_unreached) {
    // As in the spec, the sibling of an unreached leaf extends over its part of the box.
    tree = detail::collapse_tree(tree, leaves.kept);
    pruning.prune_unreached = false;
    leaves = detail::select_leaves(model, tree, box, pruning, monitor);
  }
  detail::add_tree(model, tree, space, leaves.kept, form, options.margin, builder, monitor);
}

bool is_free_binary(const Formulation::Variable& variable) {
  return variable.is_binary() && variable.lo < variable.hi;
}

}  // namespace

const ReluNetwork& detail::require_complete_network(const Model& model,
                                                    std::string_view operation) {
  if (model.is_classifier()) throw WrongModelKind("a classifier has no hinge form");
  const ReluNetwork* network = detail::find_complete_network(model);
  if (network == nullptr) {
    detail::throw_invalid_input(
        "{} requires every output in hinge form: a network, a hinge model, or a tree hardened with "
        "tied_splits=True and continuous covering all outputs",
        operation);
  }
  return *network;
}

std::size_t Formulation::count_binaries() const {
  return static_cast<std::size_t>(std::ranges::count_if(variables, is_free_binary));
}

std::size_t Formulation::count_domain_binaries() const {
  return static_cast<std::size_t>(std::ranges::count_if(variables, [](const Variable& variable) {
    return is_free_binary(variable) &&
           (variable.role == Role::region_bit || variable.role == Role::failure_on);
  }));
}

std::string_view role_name(Formulation::Role role) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"x", "y", "scaled_x", "scaled_y", "leaf", "right", "share", "z", "on", "in_region",
       "region_bit", "region_coordinate", "region_violation", "failure", "failure_z", "failure_on",
       "term", "term_case", "tree_leaf"});
  return kNames[static_cast<std::size_t>(role)];
}

std::string_view purpose_name(Formulation::Purpose purpose) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"link", "domain", "choose", "route", "gather", "region", "hinge", "output", "constraint",
       "level", "define_term", "clearance"});
  return kNames[static_cast<std::size_t>(purpose)];
}

Form select_form_preferring_leaves(const Model& model) {
  return detail::is_network_only(model) ? Form::pwl : Form::tree;
}

Formulation detail::formulate_on_space(const Model& model, const SearchSpace& full_space,
                                       const FormulationOptions& options, const Control& control) {
  if (options.margin) detail::require_fraction("margin", *options.margin);
  Form form = options.form;
  if (form == Form::automatic) {
    form = detail::find_complete_network(model) != nullptr ? Form::pwl : Form::tree;
  }
  detail::Monitor monitor(control);
  Vector curvatures;
  if (form == Form::epigraph) {
    detail::require_crisp(model);
    curvatures = detail::find_output_curvatures(model, full_space.box, monitor);
    require(std::ranges::any_of(curvatures, [](double sign) { return sign != 0; }) ||
                (model.get_network() != nullptr && model.get_network()->hidden.empty()),
            "formulation='epigraph' requires a convex or concave output, and of a tree only such "
            "outputs: fit with a constraint such as 'convex({})'",
            model.outputs.names[0]);
  }
  std::optional<ReluNetwork> network;
  std::optional<std::int64_t> segments;
  if (form == Form::tree || form == Form::disjunction) {
    require(!detail::has_bands(model),
            "a C1 model has no exact MILP form: use formulation='pwl' with K segments per band, or "
            "formulation='smooth'; both require every output in hinge form");
    require(!detail::is_network_only(model),
            "a network or hinge model has no leaves: use formulation='auto' or 'pwl'");
  } else if (form != Form::epigraph || detail::find_complete_network(model) != nullptr) {
    network = require_complete_network(
        model, form == Form::pwl ? "formulation='pwl'" : "formulation='smooth'");
    if (form != Form::smooth && network->is_smoothed()) {
      segments = require_segment_count(options.segments);
      network = detail::make_piecewise_linear(*network, *segments);
    }
  }

  const auto [space, regions] = detail::decompose_space(full_space, monitor);
  detail::FormulationBuilder builder(model, space.box, options);
  if (network) {
    detail::add_network(*network, space, form, builder, monitor);
  } else if (form == Form::epigraph) {
    detail::add_tree_epigraph(*model.get_tree(), space, curvatures, builder, monitor);
  } else {
    add_tree_model(model, space, options, form, builder, monitor);
  }
  detail::add_domain_regions(regions, form, builder);
  if (model.failure_log_odds) {
    detail::add_failure_network(*model.failure_log_odds, space, form, builder, monitor);
  }
  Formulation formulation = std::move(builder).finish(form);
  formulation.segments = segments;
  return formulation;
}

PwlError pwl_error_bound(const Model& model, std::optional<std::int64_t> segments) {
  const ReluNetwork& network = require_complete_network(model, "pwl_error_bound");
  auto [over, under] = detail::bound_interpolation_error(
      network, network.is_smoothed() ? require_segment_count(segments) : 1);
  Vector bound(over.size());
  for (std::size_t k = 0; k < bound.size(); ++k) bound[k] = std::max(over[k], under[k]);
  return {std::move(over), std::move(under), std::move(bound)};
}

}  // namespace difftree
