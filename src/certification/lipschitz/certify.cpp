#include "difftree/certify.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "certification/lipschitz/ellipsoid_bound.hpp"
#include "certification/lipschitz/level_search.hpp"
#include "certification/lipschitz/link_slope.hpp"
#include "certification/lipschitz/slope.hpp"
#include "models/search_space.hpp"
#include "relaxation/flat_network.hpp"

namespace difftree {
namespace detail {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// The ellipsoid bound on the 2-norm, converted to `norm`.
double bound_without_search(const ReluNetwork& network, const Box& box, Norm norm,
                            const Deadline& deadline, Monitor& monitor) {
  const FlatNetwork flat(network);
  Region region(box, flat.unit_count());
  Relaxation(flat, deadline, monitor).tighten(region, TighteningMode::unstable_units);
  SlopeRanges slopes;
  slopes.update_ranges(flat, region);
  const std::vector<std::size_t> free = list_free_inputs(box);
  const std::size_t terms = norm == Norm::max   ? free.size()
                            : norm == Norm::one ? network.output_count()
                                                : 1;
  return std::sqrt(static_cast<double>(terms)) *
         compute_ellipsoid_bound(network, free, slopes, deadline, monitor);
}

LipschitzBounds certify_network(const ReluNetwork& network, const Deadline& deadline,
                                Monitor& monitor, Certificate& certificate) {
  const Box& box = certificate.box;
  const Norm norm = certificate.norm;
  const double layer_bound = compute_layer_norm_bound(network, norm, monitor);
  certificate.spectral_bound = layer_bound;
  if (list_free_inputs(box).empty()) return {.is_converged = true};
  // Reserves part of the time limit for the ellipsoid bound, in case the search does not finish.
  const double seconds = std::max(deadline.remaining_seconds(), 0.0);
  const double reserve = std::min(estimate_ellipsoid_seconds(network), seconds / 2);
  LipschitzBounds bounds = bound_network_lipschitz(network, {box, norm, layer_bound * (1 + 1e-13)},
                                                   Deadline(seconds - reserve), monitor);
  if (bounds.is_converged || reserve == 0) return bounds;
  bounds.upper = std::clamp(bound_without_search(network, box, norm, Deadline(reserve), monitor),
                            bounds.lower, bounds.upper);
  return bounds;
}

// Fills the certificate's jumps and spectral bound, and returns the bounds on the slope.
LipschitzBounds certify_model(const Model& model, const Deadline& deadline, Monitor& monitor,
                              Certificate& certificate) {
  const bool is_point = list_free_inputs(certificate.box).empty();
  const LipschitzBounds zero_slope{.is_converged = true};
  const auto visit_tree = [&](const CrispTree& crisp, const PartialNetwork* hinges) {
    return is_point ? zero_slope
                    : certify_tree(model, crisp.tree, hinges, deadline, monitor, certificate);
  };
  const auto visit_network = [&](const ReluNetwork& network) {
    return certify_network(network, deadline, monitor, certificate);
  };
  return std::visit(
      Overloaded{[&](const TreeEnsemble&) {
                   return certify_ensemble(model, deadline, monitor, certificate);
                 },
                 [&](const SoftEnsemble& ensemble) {
                   return is_point ? zero_slope
                                   : bound_soft_tree_lipschitz(model, ensemble, certificate.box,
                                                               certificate.norm, deadline, monitor);
                 },
                 [&](const CrispTree& crisp) { return visit_tree(crisp, nullptr); }, visit_network,
                 [&](const HardenedTree& tree) {
                   if (!tree.hinges) return visit_tree(tree.crisp, nullptr);
                   return tree.hinges->outputs.size() == model.output_count()
                              ? visit_network(tree.hinges->network)
                              : visit_tree(tree.crisp, &*tree.hinges);
                 }},
      model.function);
}

// Turns the bounds on the slope of the scores into bounds on that of the outputs.
void include_link(const Model& model, const Deadline& deadline, Monitor& monitor,
                  LipschitzBounds& slope, Certificate& certificate) {
  if (model.get_tree() != nullptr) {
    throw WrongModelKind(format_string("certify does not take a single tree with the {} link",
                                       get_link_name(model.outputs.link)));
  }
  const double link_slope = bound_link_slope(model, certificate.box, deadline, monitor);
  if (slope.witness.empty()) slope.witness = compute_midpoint(certificate.box);
  LipschitzSearchState state;
  const auto compute_slope = [&](VectorView x) {
    return compute_slope_at_point(model, x, certificate.box, certificate.norm);
  };
  state.update_incumbent(compute_slope(slope.witness), slope.witness);
  sample_slopes(compute_slope, certificate.box, 1'000, deadline, state);
  slope = {state.best_value, std::max(slope.upper * link_slope, state.best_value),
           std::move(state.incumbent), false, slope.timed_out};
  slope.is_converged = slope.upper <= slope.lower * (1 + 1e-9);
  if (certificate.spectral_bound) *certificate.spectral_bound *= link_slope;
}

void fill_certificate(LipschitzBounds slope, Certificate& certificate) {
  // A gap this small is the round-off allowance of the upper bound.
  if (slope.upper <= slope.lower * (1 + 1e-12)) slope.upper = slope.lower;
  certificate.slope_between_jumps = certificate.lipschitz_upper = std::max(slope.upper, 0.0);
  certificate.lipschitz_lower = std::max(slope.is_converged ? slope.upper : slope.lower, 0.0);
  certificate.witness =
      slope.witness.empty() ? compute_midpoint(certificate.box) : std::move(slope.witness);
  certificate.exact = slope.is_converged;
  certificate.timed_out = slope.timed_out && !slope.is_converged;
  const auto largest = std::ranges::max_element(certificate.max_jump);
  if (*largest == 0) return;
  certificate.lipschitz_upper = kInfinity;
  certificate.exact = !std::isnan(*largest);
  certificate.timed_out = !certificate.exact;
  if (!certificate.exact) return;
  certificate.lipschitz_lower = kInfinity;
  certificate.witness = to_vector(
      certificate.jump_at.row(static_cast<std::size_t>(largest - certificate.max_jump.begin())));
}

}  // namespace
}  // namespace detail

Norm norm_from_name(std::string_view name) {
  for (const Norm norm : {Norm::one, Norm::two, Norm::max}) {
    if (name == norm_name(norm)) return norm;
  }
  detail::throw_invalid_input("norm must be 1, 2 or inf, not {}", detail::quote_string(name));
}

std::string_view norm_name(Norm norm) {
  return norm == Norm::one ? "1" : norm == Norm::two ? "2" : "inf";
}

Certificate certify(const Model& model, const CertifyOptions& options) {
  using namespace detail;
  if (model.is_classifier()) {
    throw WrongModelKind("certify needs a regressor: a classifier's labels have no slope");
  }
  const bool is_ensemble = model.kind == ModelKind::tree_ensemble;
  if (!model.inputs.categoricals.empty() && !is_ensemble)
    return certify_over_levels(model, options);
  const Deadline deadline(options.time_limit);
  Monitor monitor(options.control);
  Certificate certificate;
  certificate.norm = options.norm;
  certificate.box = resolve_input_box(model, options.bounds);
  certificate.max_jump.assign(model.output_count(), 0.0);
  certificate.jump_at = Matrix(model.output_count(), model.input_count(), kNan);
  LipschitzBounds slope = certify_model(model, deadline, monitor, certificate);
  if (model.outputs.link != OutputLink::identity && !is_ensemble) {
    include_link(model, deadline, monitor, slope, certificate);
  }
  // A jump that an ensemble's search found in time need not be its largest.
  const bool are_jumps_incomplete = is_ensemble && slope.timed_out;
  fill_certificate(std::move(slope), certificate);
  certificate.exact = certificate.exact && !are_jumps_incomplete;
  certificate.timed_out = certificate.timed_out || are_jumps_incomplete;
  return certificate;
}

}  // namespace difftree
