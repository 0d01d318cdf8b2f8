#include "training/hardening/constrained_function.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.hpp"
#include "training/constrained/model_projection.hpp"
#include "training/constrained/network_projection.hpp"
#include "training/constrained/tree_projection.hpp"
#include "training/hardening/continuity_constraints.hpp"
#include "training/network/hinge_fitter.hpp"

namespace difftree::detail::hardening {
namespace {

// The hinges as a network in which the outputs share each band, at their geometric mean.
Net share_hinge_bands(HingeForm form) {
  const Matrix bands = std::exchange(form.eps, {});
  std::vector<std::size_t> inputs(form.W.cols());
  std::iota(inputs.begin(), inputs.end(), 0);
  Net net = convert_to_net(to_network(form), inputs);
  for (std::size_t level = 0; level < bands.rows(); ++level) {
    double log_sum = 0.0;
    for (const double band : bands.row(level)) log_sum += std::log(band);
    net.bands[1 + inputs.size() + level] = std::exp(log_sum / bands.cols());
  }
  return net;
}

// `constraints` refers to the outputs of the hinges alone.
void project_hinges(CrispFunction& function, const ScaledRows& rows,
                    const ScaledConstraints& constraints, const HardeningTask& task) {
  HingeForm form = *function.hinges;
  const std::size_t q = rows.X.cols(), m = form.outputs.size();
  // The leaves of the other outputs were fitted to the present splits.
  const bool moves_splits = m == rows.y.cols() && task.options.refine_splits > 0;
  const double error = compute_loss(function, rows) / rows.size();
  const Net net = project_network(share_hinge_bands(form), rows, constraints,
                                  {.trains_hidden_layers = moves_splits,
                                   .reference_error = error + 1e-10,
                                   .seed = *task.training.random_state},
                                  task.monitor);
  Matrix planes(form.b.size(), 1 + q);
  for (std::size_t level = 0; level < planes.rows(); ++level) {
    const VectorView plane = net.get_incoming_weights(0, level);
    std::ranges::copy(plane, planes.row(level).begin());
    std::ranges::copy(plane.subspan(1), form.W.row(level).begin());
    form.b[level] = plane[0];
    if (!form.eps.empty()) std::ranges::fill(form.eps.row(level), net.bands[1 + q + level]);
  }
  for (std::size_t e = 0; e < form.coef.size(); ++e) {
    form.coef.data()[e] = net.get_incoming_weights(net.depth(), e % m)[e / m];
  }
  const AffineTree zero_leaf{.slopes = Matrix(m, q), .intercepts = Matrix(1, m)};
  function = build_tied_tree(planes, moves_splits ? zero_leaf : function.tree, std::move(form));
}

// Slopes along two directions require jumps of opposite signs across many oblique splits. Those
// splits must be fitted for a continuous output, or the leaves could hardly differ.
bool has_several_slope_directions(const CoupledOutputs& coupled) {
  return std::ranges::any_of(coupled.constraints, [&](const ShapeConstraint& first) {
    return std::ranges::any_of(coupled.constraints, [&](const ShapeConstraint& second) {
      return first.kind == ShapeKind::slope && second.kind == ShapeKind::slope &&
             std::abs(dot(first.outputs, second.outputs)) > 0 &&
             list_nonzero_indices(first.inputs) != list_nonzero_indices(second.inputs);
    });
  });
}

}  // namespace

void add_continuous_outputs(std::span<const ShapeConstraint> constraints,
                            const std::vector<bool>& affine_outputs,
                            std::vector<std::int64_t>& continuous_outputs) {
  const auto is_continuous = [&](std::size_t k) {
    return std::ranges::count(continuous_outputs, static_cast<std::int64_t>(k)) > 0;
  };
  for (const CoupledOutputs& coupled : partition_by_outputs(constraints)) {
    if (!forbids_jumps(coupled.constraints) && !has_several_slope_directions(coupled) &&
        std::ranges::none_of(coupled.outputs, is_continuous)) {
      continue;
    }
    for (const std::size_t k : coupled.outputs) {
      if (affine_outputs[k] && !is_continuous(k)) {
        continuous_outputs.push_back(static_cast<std::int64_t>(k));
      }
    }
  }
  std::ranges::sort(continuous_outputs);
}

void project_crisp_function(CrispFunction& function, const ScaledRows& rows,
                            const ScaledConstraints& constraints, const HardeningTask& task) {
  ScaledConstraints on_leaves{{}, constraints.space, constraints.texts}, on_hinges = on_leaves;
  const std::vector<std::int64_t> hinge_outputs =
      function.hinges ? function.hinges->outputs : std::vector<std::int64_t>();
  for (const ShapeConstraint& constraint : constraints.list) {
    ShapeConstraint restricted = constraint;
    restricted.outputs.clear();
    for (const std::int64_t k : hinge_outputs) restricted.outputs.push_back(constraint.outputs[k]);
    const std::size_t hinge_count = list_nonzero_indices(restricted.outputs).size();
    require(hinge_count == 0 || hinge_count == list_nonzero_indices(constraint.outputs).size(),
            "a tree with tied splits cannot meet the constraint {}, which combines continuous "
            "outputs with constant ones",
            quote_string(constraints.texts[constraint.source]));
    (hinge_count > 0 ? on_hinges : on_leaves)
        .list.push_back(hinge_count > 0 ? restricted : constraint);
  }
  TreeStructure structure{task.affine_outputs, std::vector<bool>(rows.y.cols()), {}};
  if (!function.hinges && !task.continuous_outputs.empty() && function.continuity_penalty == 0) {
    for (const std::int64_t k : task.continuous_outputs) structure.continuous_outputs[k] = true;
    structure.continuity =
        list_continuity_equalities(function.tree, task.continuity_box, task.monitor);
  }
  if (!on_leaves.list.empty())
    project_tree(function.tree, rows, on_leaves, structure, task.monitor);
  if (!on_hinges.list.empty()) project_hinges(function, rows, on_hinges, task);
}

}  // namespace difftree::detail::hardening
