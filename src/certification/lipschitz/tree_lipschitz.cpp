// The jumps of a crisp tree and its largest slope between them.

#include <algorithm>
#include <limits>
#include <utility>

#include "certification/lipschitz/slope.hpp"
#include "difftree/errors.hpp"
#include "geometry/discontinuities.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

// The search for jumps has no partial result, so it runs at least this long whatever the deadline.
constexpr double kMinTreeSeconds = 0.25;

Matrix get_leaf_jacobian(const AffineTree& tree, std::size_t leaf,
                         std::span<const std::size_t> free) {
  Matrix jacobian(tree.output_count(), free.size());
  for (std::size_t k = 0; k < jacobian.rows(); ++k) {
    const VectorView slope = get_leaf_slope(tree, leaf, k);
    for (std::size_t j = 0; j < free.size(); ++j) jacobian(k, j) = slope[free[j]];
  }
  return jacobian;
}

LipschitzBounds find_max_leaf_slope(const AffineTree& tree, std::span<const LeafCell> cells,
                                    const Box& box, Norm norm, Monitor& monitor) {
  const std::vector<std::size_t> free = list_free_inputs(box);
  LipschitzSearchState state;
  for (const LeafCell& cell : cells) {
    monitor.check_cancellation();
    if (cell.flat) continue;
    state.update_incumbent(compute_operator_norm(get_leaf_jacobian(tree, cell.leaf, free), norm),
                           cell.centre);
  }
  return {state.best_value, state.best_value, std::move(state.incumbent), true};
}

// The model within one leaf, as a network. The splits on the leaf's path become a last hidden layer
// with zero output weights, and their sides are appended to `required_splits`.
ReluNetwork make_leaf_network(const AffineTree& tree, const PartialNetwork& hinges,
                              std::size_t leaf, std::span<const PathStep> path, const Box& box,
                              std::vector<UnitSplit>& required_splits) {
  ReluNetwork network = hinges.network;
  const std::size_t units = network.hidden_units();
  ReluNetwork::Layer split_layer;
  for (const PathStep& step : path) {
    Vector normal = to_vector(tree.normals.row(step.split));
    if (std::ranges::none_of(list_free_inputs(box),
                             [&](std::size_t j) { return normal[j] != 0; })) {
      continue;
    }
    normal.resize(network.input_count + units, 0.0);
    required_splits.push_back({units + split_layer.units(), 0.0, !step.left});
    split_layer.weights.append_row(normal);
    split_layer.bias.push_back(-tree.thresholds[step.split]);
  }
  const std::size_t m = tree.output_count(),
                    values = network.input_count + units + split_layer.units();
  if (split_layer.units() > 0) network.hidden.push_back(std::move(split_layer));
  ReluNetwork::Layer output{0, Matrix(m, values), Vector(m, 0.0)};
  for (std::size_t k = 0; k < m; ++k) {
    std::ranges::copy(get_leaf_slope(tree, leaf, k), output.weights.row(k).begin());
  }
  for (std::size_t i = 0; i < hinges.outputs.size(); ++i) {
    expand_coefficients({network.output.weights.row(i), network.output.first_source},
                        output.weights.row(static_cast<std::size_t>(hinges.outputs[i])));
  }
  network.output = std::move(output);
  return network;
}

// For a model whose network computes some outputs and whose tree computes the others.
LipschitzBounds bound_hybrid_lipschitz(const AffineTree& tree, const PartialNetwork& hinges,
                                       std::span<const LeafCell> cells, const Box& box, Norm norm,
                                       const Deadline& deadline, Monitor& monitor) {
  const TreePaths paths(tree);
  LipschitzBounds total{-kInfinity, 0.0};
  for (const LeafCell& cell : cells) {
    if (cell.flat) continue;
    std::vector<UnitSplit> required_splits;
    const ReluNetwork network = make_leaf_network(
        tree, hinges, cell.leaf, paths.get_leaf_path(cell.leaf), box, required_splits);
    LipschitzBounds part = bound_network_lipschitz(
        network, {box, norm, kInfinity, total.lower, required_splits}, deadline, monitor);
    if (part.lower > total.lower) total.witness = std::move(part.witness);
    total.lower = part.lower;
    total.upper = std::max(total.upper, part.upper);
    total.timed_out = total.timed_out || part.timed_out;
  }
  total.is_converged = total.upper <= total.lower * (1 + 2e-9);
  return total;
}

}  // namespace

LipschitzBounds certify_tree(const Model& model, const AffineTree& tree,
                             const PartialNetwork* hinges, const Deadline& deadline,
                             Monitor& monitor, Certificate& certificate) {
  const Box& box = certificate.box;
  bool is_timed_out = false;
  Monitor timed_monitor({monitor.threads(), [&](const Progress& progress) {
                           monitor.report_progress(progress.stage, progress.fraction);
                           is_timed_out = deadline.is_exceeded() &&
                                          deadline.elapsed_seconds() > kMinTreeSeconds;
                           return !is_timed_out;
                         }});
  std::vector<LeafCell> cells;
  LipschitzBounds slope{0.0, kInfinity, {}, false, true};
  try {
    cells = enumerate_leaf_cells(tree, {box, {}}, compute_half_widths(box), timed_monitor);
    if (hinges == nullptr)
      slope = find_max_leaf_slope(tree, cells, box, certificate.norm, timed_monitor);
    const std::vector<Jump> jumps = find_largest_jumps(model, box, cells, timed_monitor);
    for (std::size_t k = 0; k < jumps.size(); ++k) {
      certificate.max_jump[k] = jumps[k].size;
      std::ranges::copy(jumps[k].point, certificate.jump_at.row(k).begin());
    }
  } catch (const Interrupted&) {
    if (!is_timed_out) throw;
    std::ranges::fill(certificate.max_jump, std::numeric_limits<double>::quiet_NaN());
    slope.timed_out = true;
    return slope;
  }
  return hinges != nullptr ? bound_hybrid_lipschitz(tree, *hinges, cells, box, certificate.norm,
                                                    deadline, monitor)
                           : slope;
}

}  // namespace difftree::detail
