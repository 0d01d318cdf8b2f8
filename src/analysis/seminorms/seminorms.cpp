#include "difftree/seminorms.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "analysis/seminorms/ensemble_cells.hpp"
#include "analysis/seminorms/integrals.hpp"
#include "base/checks.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "difftree/labels.hpp"
#include "geometry/discontinuities.hpp"
#include "models/affine_tree.hpp"

namespace difftree {
namespace {

using namespace detail;

constexpr std::int64_t kMaxSamples = 1'000'000'000;

// The quantities of one output that are computed without sampling.
struct ExactResult {
  std::optional<Integrals> integrals;
  std::optional<double> max_slope;
};

bool has_exact_derivative(const Model& model) {
  return model.is_crisp() && (!model.get_network() || is_piecewise_quadratic(*model.get_network()));
}

// On a piece the derivative is linear from `slope` - `half_range` to `slope` + `half_range`.
void add_piece(double slope, double half_range, double length, Integrals& sum) {
  const double mean =
      slope >= half_range ? slope : (square(slope) + square(half_range)) / (2 * half_range);
  sum.energy += length * (square(slope) + square(half_range) / 3);
  sum.variation += length * mean;
  sum.max_slope = std::max(sum.max_slope, slope + half_range);
}

void compute_from_derivative(const WeakDerivative& derivative,
                             std::vector<ExactResult>& exact_results, Vector& max_jump) {
  for (std::size_t k = 0; k < exact_results.size(); ++k) {
    Integrals& sum = exact_results[k].integrals.emplace();
    for (std::size_t i = 0; i < derivative.slopes.rows(); ++i) {
      const double length = derivative.edges[i + 1] - derivative.edges[i];
      const double half_range = std::abs(derivative.curvatures(i, k)) * length / 2;
      add_piece(std::abs(derivative.slopes(i, k)), half_range, length, sum);
    }
    for (std::size_t i = 0; i < derivative.jumps.rows(); ++i) {
      sum.variation += std::abs(derivative.jumps(i, k));
      max_jump[k] = std::max(max_jump[k], std::abs(derivative.jumps(i, k)));
    }
  }
}

void compute_from_tree(const Model& model, const Box& box, Monitor& monitor,
                       std::vector<ExactResult>& exact_results, Vector& max_jump) {
  const AffineTree& tree = *model.get_tree();
  std::vector<LeafCell> cells =
      enumerate_leaf_cells(tree, {box, {}}, compute_half_widths(box), monitor);
  std::erase_if(cells, [](const LeafCell& cell) { return cell.flat; });
  const std::vector<Jump> jumps = find_largest_jumps(model, box, cells, monitor);
  const std::vector<std::size_t> inputs = list_free_inputs(box);
  for (std::size_t k = 0; k < exact_results.size(); ++k) {
    max_jump[k] = jumps[k].size;
    double& max_slope = exact_results[k].max_slope.emplace(0.0);
    for (const LeafCell& cell : cells) {
      max_slope =
          std::max(max_slope, compute_partial_norm(get_leaf_slope(tree, cell.leaf, k), inputs));
    }
  }
  if (!has_exact_integrals(tree, box)) return;
  const std::vector<Integrals> integrals = integrate_tree(tree, box, cells, max_jump, monitor);
  for (std::size_t k = 0; k < exact_results.size(); ++k) exact_results[k].integrals = integrals[k];
}

void compute_from_network(const Model& model, const Box& box, Monitor& monitor,
                          std::vector<ExactResult>& exact_results) {
  const std::vector<std::int64_t> outputs = model.get_network_outputs();
  for (const std::int64_t output : outputs) exact_results[output] = {};
  if (model.get_network()->is_smoothed() || list_free_inputs(box).size() > 3) return;
  const std::optional<std::vector<Integrals>> integrals =
      integrate_network(*model.get_network(), box, monitor);
  for (std::size_t k = 0; integrals && k < integrals->size(); ++k) {
    exact_results[outputs[k]].integrals = (*integrals)[k];
  }
}

void append_output(const Integrals& integrals, bool jumps, Seminorms& result) {
  const double h1 = jumps ? kInfinity : std::sqrt(integrals.energy);
  result.h1.push_back(h1);
  result.h1_error.push_back(jumps || h1 == 0 ? 0.0 : integrals.energy_error / (2 * h1));
  result.total_variation.push_back(integrals.variation);
  result.total_variation_error.push_back(integrals.variation_error);
  result.max_slope.push_back(integrals.max_slope);
}

// `bounds` on the features. Throws InvalidInput unless they fix every categorical input.
Bounds expand_fixed_levels(const Model& model, const Bounds& bounds, std::string_view operation) {
  const Box box = resolve_input_box(model, bounds);
  for (const CategoricalInput& input : model.inputs.categoricals) {
    require(box.lo[input.index] == box.hi[input.index],
            "{} requires bounds that fix the categorical input {} at one level", operation,
            quote_string(model.inputs.names[input.index]));
  }
  return expand_bounds(model, bounds);
}

void require_identity_link(const Model& model, std::string_view operation) {
  if (model.outputs.link == OutputLink::identity) return;
  throw WrongModelKind(format_string("{} does not take a model with the {} link", operation,
                                     get_link_name(model.outputs.link)));
}

}  // namespace

WeakDerivative weak_derivative(const Model& model, const Bounds& bounds, const Control& control) {
  if (!has_exact_derivative(model)) {
    throw WrongModelKind(
        "weak_derivative needs a piecewise-affine or C1 hinge model; harden a soft tree first, or "
        "use predict_jacobian");
  }
  if (!model.inputs.categoricals.empty()) {
    WeakDerivative derivative = weak_derivative(
        expand_categories(model), expand_fixed_levels(model, bounds, "weak_derivative"), control);
    derivative.input = list_free_inputs(resolve_input_box(model, bounds)).front();
    return derivative;
  }
  const Box box = resolve_box(model, bounds);
  const std::vector<std::size_t> inputs = list_free_inputs(box);
  require(inputs.size() == 1,
          "weak_derivative needs exactly one input to vary, and {} do; bounds with lo == hi fix "
          "an input",
          inputs.size());
  require_identity_link(model, "weak_derivative");
  if (model.kind == ModelKind::tree_ensemble) {
    return weak_derivative(merge_ensemble_trees(model, box, "weak_derivative"), bounds, control);
  }
  Monitor monitor(control);
  return compute_weak_derivative(model, box, inputs.front(), monitor);
}

Seminorms seminorms(const Model& model, const SeminormOptions& options, const Control& control) {
  if (model.is_classifier()) throw WrongModelKind("seminorms needs a regression model");
  require_between("samples", options.samples, 1, kMaxSamples);
  if (!model.inputs.categoricals.empty()) {
    return seminorms(
        expand_categories(model),
        {expand_fixed_levels(model, options.bounds, "seminorms"), options.samples, options.seed},
        control);
  }
  const Box box = resolve_box(model, options.bounds);
  require_identity_link(model, "seminorms");
  if (model.kind == ModelKind::tree_ensemble) {
    return seminorms(merge_ensemble_trees(model, box, "seminorms"), options, control);
  }
  const std::vector<std::size_t> inputs = list_free_inputs(box);
  require(std::isnormal(compute_free_volume(box)),
          "bounds: the volume of this box is out of range");
  const std::size_t m = model.output_count();
  Monitor monitor(control);

  Seminorms result;
  result.max_jump.resize(m);
  std::vector<ExactResult> exact_results(m);
  if (inputs.empty()) {
    exact_results.assign(m, {Integrals{}});
  } else if (inputs.size() == 1 && has_exact_derivative(model)) {
    compute_from_derivative(compute_weak_derivative(model, box, inputs[0], monitor), exact_results,
                            result.max_jump);
  } else {
    const auto add_tree = [&] {
      compute_from_tree(model, box, monitor, exact_results, result.max_jump);
    };
    const auto add_network = [&] { compute_from_network(model, box, monitor, exact_results); };
    std::visit(
        Overloaded{[](const TreeEnsemble&) { throw std::logic_error("the trees must be merged"); },
                   [](const SoftEnsemble&) {}, [&](const CrispTree&) { add_tree(); },
                   [&](const ReluNetwork&) { add_network(); },
                   [&](const HardenedTree& hardened) {
                     if (!hardened.hinges || hardened.hinges->outputs.size() < m) add_tree();
                     if (hardened.hinges) add_network();
                   }},
        model.function);
  }

  result.exact = std::all_of(exact_results.begin(), exact_results.end(),
                             [](const ExactResult& k) { return k.integrals.has_value(); });
  std::vector<Integrals> estimates(m);
  if (!result.exact) {
    estimates = estimate_integrals(model, box, result.max_jump, options.samples,
                                   resolve_seed(options.seed), monitor);
  }
  for (std::size_t k = 0; k < m; ++k) {
    Integrals integrals = exact_results[k].integrals.value_or(estimates[k]);
    integrals.max_slope = exact_results[k].max_slope.value_or(integrals.max_slope);
    if (!exact_results[k].integrals && !exact_results[k].max_slope) result.max_slope_exact = false;
    append_output(integrals, result.max_jump[k] > 0, result);
  }
  return result;
}

}  // namespace difftree
