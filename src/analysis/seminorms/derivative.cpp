// The exact derivative along one input.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/seminorms/integrals.hpp"
#include "analysis/seminorms/line_trace.hpp"
#include "geometry/discontinuities.hpp"
#include "models/affine_tree.hpp"
#include "models/relu_network.hpp"

namespace difftree::detail {
namespace {

// Units that switch at the same point give breakpoints a few roundings apart.
constexpr double kBreakpointTolerance = 16 * kEpsilon;
constexpr double kSlopeTolerance = 64 * kEpsilon;

// Inserts the points at which a unit of one layer switches. Between the edges that the earlier
// layers left, its pre-activation is affine, so they follow by interpolation between the edges.
Vector insert_layer_breakpoints(const ReluNetwork::Layer& layer, std::size_t first_unit,
                                VectorView edges, std::size_t input, Vector& x,
                                NetworkEvaluator& network, Monitor& monitor) {
  const double gap =
      kBreakpointTolerance * std::max(std::abs(edges.front()), std::abs(edges.back()));
  Vector refined, before, knots;
  for (const double edge : edges) {
    monitor.check_cancellation();
    x[input] = edge;
    network.evaluate(x);
    const VectorView after = network.preactivations().subspan(first_unit, layer.units());
    knots.clear();
    for (std::size_t unit = 0; unit < before.size(); ++unit) {
      for (const double level : {-get_band(layer, unit), get_band(layer, unit)}) {
        const double from = before[unit] - level, to = after[unit] - level;
        if ((from < 0) == (to < 0)) continue;
        knots.push_back(std::lerp(refined.back(), edge, from / (from - to)));
      }
    }
    std::sort(knots.begin(), knots.end());
    for (const double knot : knots) {
      if (knot - refined.back() > gap && edge - knot > gap) refined.push_back(knot);
    }
    refined.push_back(edge);
    before.assign(after.begin(), after.end());
  }
  return refined;
}

Vector find_network_edges(const ReluNetwork& network, const Box& box, std::size_t input,
                          Monitor& monitor) {
  NetworkEvaluator evaluator(network);
  Vector edges{box.lo[input], box.hi[input]}, x = box.lo;
  std::size_t first_unit = 0;
  for (const ReluNetwork::Layer& layer : network.hidden) {
    edges = insert_layer_breakpoints(layer, first_unit, edges, input, x, evaluator, monitor);
    first_unit += layer.units();
  }
  return edges;
}

void fill_from_tree(const Model& model, const Box& box, const std::vector<LinePiece>& pieces,
                    Monitor& monitor, WeakDerivative& result) {
  const AffineTree& tree = *model.get_tree();
  const DiscontinuityDetector detector(
      model, box, enumerate_leaf_cells(tree, {box, {}}, compute_half_widths(box), monitor),
      monitor);
  Vector x = box.lo;
  for (std::size_t i = 0, piece = 0; i < result.slopes.rows(); ++i) {
    const std::size_t left = pieces[piece].leaf;
    if (result.edges[i] >= pieces[piece].hi) ++piece;
    const std::size_t right = pieces[piece].leaf;
    x[result.input] = result.edges[i];
    for (std::size_t k = 0; k < model.output_count(); ++k) {
      result.slopes(i, k) = get_leaf_slope(tree, right, k)[result.input];
      if (left == right) continue;
      const double jump = evaluate_leaf(tree, right, k, x) - evaluate_leaf(tree, left, k, x);
      if (detector.is_jump(std::abs(jump), k, left, right, x)) result.jumps(i - 1, k) = jump;
    }
  }
}

// The derivative is affine on a piece, so two points inside it give its midpoint value and its
// slope.
void fill_from_network(const Model& model, const Box& box, Monitor& monitor,
                       WeakDerivative& result) {
  NetworkEvaluator network(*model.get_network());
  const std::vector<std::int64_t> outputs = model.get_network_outputs();
  const bool curved = model.get_network()->is_smoothed();
  Vector x = box.lo, gradient(x.size());
  const auto compute_slopes = [&](double position) {
    x[result.input] = position;
    network.evaluate(x);
    Vector slopes(outputs.size());
    for (std::size_t k = 0; k < slopes.size(); ++k) {
      network.gradient(k, gradient);
      slopes[k] = gradient[result.input];
    }
    return slopes;
  };
  for (std::size_t i = 0; i < result.slopes.rows(); ++i) {
    monitor.check_cancellation();
    const double first = std::lerp(result.edges[i], result.edges[i + 1], curved ? 0.25 : 0.5);
    const double second = std::lerp(result.edges[i], result.edges[i + 1], 0.75);
    const Vector first_slopes = compute_slopes(first),
                 second_slopes = curved ? compute_slopes(second) : first_slopes;
    for (std::size_t k = 0; k < first_slopes.size(); ++k) {
      const auto output = static_cast<std::size_t>(outputs[k]);
      result.slopes(i, output) = std::midpoint(first_slopes[k], second_slopes[k]);
      if (second_slopes[k] != first_slopes[k])
        result.curvatures(i, output) = (second_slopes[k] - first_slopes[k]) / (second - first);
    }
  }
}

// Whether pieces i and i + 1 have the same affine function, as when a unit feeds only dead units.
bool is_redundant_edge(const WeakDerivative& derivative, std::size_t i) {
  for (std::size_t k = 0; k < derivative.slopes.cols(); ++k) {
    const double before = derivative.slopes(i, k), after = derivative.slopes(i + 1, k);
    if (std::abs(after - before) > kSlopeTolerance * std::abs(before) ||
        derivative.jumps(i, k) != 0 || derivative.curvatures(i, k) != 0 ||
        derivative.curvatures(i + 1, k) != 0) {
      return false;
    }
  }
  return true;
}

WeakDerivative remove_redundant_edges(const WeakDerivative& all) {
  const Matrix none(0, all.slopes.cols());
  WeakDerivative retained{all.input, {}, none, none, none};
  for (std::size_t i = 0; i < all.slopes.rows(); ++i) {
    if (i > 0 && is_redundant_edge(all, i - 1)) continue;
    if (i > 0) retained.jumps.append_row(all.jumps.row(i - 1));
    retained.edges.push_back(all.edges[i]);
    retained.slopes.append_row(all.slopes.row(i));
    retained.curvatures.append_row(all.curvatures.row(i));
  }
  retained.edges.push_back(all.edges.back());
  return retained;
}

}  // namespace

bool is_piecewise_quadratic(const ReluNetwork& network) {
  for (std::size_t i = 0; i + 1 < network.hidden.size(); ++i) {
    if (max_abs(network.hidden[i].bands) > 0) return false;
  }
  return true;
}

WeakDerivative compute_weak_derivative(const Model& model, const Box& box, std::size_t input,
                                       Monitor& monitor) {
  Vector edges{box.lo[input], box.hi[input]};
  if (model.get_network()) edges = find_network_edges(*model.get_network(), box, input, monitor);
  const bool reads_tree = model.get_network_outputs().size() < model.output_count();
  std::vector<LinePiece> pieces;
  if (reads_tree)
    trace_line(*model.get_tree(), box.lo, input, box.lo[input], box.hi[input], pieces);
  for (const LinePiece& piece : pieces) edges.push_back(piece.lo);
  std::sort(edges.begin(), edges.end());
  edges.erase(std::unique(edges.begin(), edges.end()), edges.end());

  const std::size_t count = edges.size() - 1, m = model.output_count();
  WeakDerivative all{input, std::move(edges), Matrix(count, m), Matrix(count, m),
                     Matrix(count - 1, m)};
  if (reads_tree) fill_from_tree(model, box, pieces, monitor, all);
  if (model.get_network()) fill_from_network(model, box, monitor, all);
  return remove_redundant_edges(all);
}

}  // namespace difftree::detail
